"""Programs in the shapes of Keras's examples, on small generated data. See small_programs.py."""

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from keras import layers, ops

IN_ORDER = {"epochs": 2, "shuffle": False}


def start():
    keras.utils.set_random_seed(5)
    return np.random.default_rng(5)


def pictures(rng, count=44):
    return rng.random((count, 8, 8, 1), np.float32), rng.integers(0, 3, count)


def augmented_convnet():
    """Vision: random flips, BatchNorm, a residual `+` and dropout, on a shuffled tf.data."""
    images, labels = pictures(start())
    inputs = keras.Input((8, 8, 1))
    x = layers.Conv2D(4, 3, padding="same", use_bias=False)(layers.RandomFlip()(inputs))
    x = layers.Activation("relu")(layers.BatchNormalization()(x))
    x = x + layers.SeparableConv2D(4, 3, padding="same")(x)
    x = layers.Dropout(0.3)(layers.GlobalAveragePooling2D()(x))
    model = keras.Model(inputs, layers.Dense(3, "softmax")(x))
    model.compile(
        keras.optimizers.SGD(0.1, 0.9), "sparse_categorical_crossentropy", metrics=["acc"]
    )
    data = tf.data.Dataset.from_tensor_slices((images, labels))
    validation = data.batch(20)
    return (
        model,
        (data.shuffle(44, seed=1).batch(15),),
        {"epochs": 3, "validation_data": validation},
    )


def segmentation():
    """Vision: a U-Net with a Dice metric of its own, on a PyDataset."""
    images, _ = pictures(start(), 24)

    class Pictures(keras.utils.PyDataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            batch = images[6 * index : 6 * index + 6]
            return batch, (batch > 0.3 + index / 10).astype("float32")

    def dice(true, guess):
        return 2 * ops.sum(true * guess) / (ops.sum(true) + ops.sum(guess))

    inputs = keras.Input((8, 8, 1))
    low = layers.Conv2D(4, 3, 2, "same", activation="relu")(inputs)
    joined = layers.Concatenate()(
        [layers.UpSampling2D()(layers.SpatialDropout2D(0.2)(low)), inputs]
    )
    model = keras.Model(inputs, layers.Conv2D(1, 1, activation="sigmoid")(joined))
    model.compile("adam", "binary_crossentropy", metrics=[dice])
    return model, (Pictures(),), IN_ORDER | {"validation_data": Pictures()}


def distiller():
    """Vision: `compute_loss` of its own, with a frozen teacher."""
    images, labels = pictures(start())

    class Distiller(keras.Model):
        def __init__(self, student, teacher):
            super().__init__()
            self.student = student
            self.teacher = teacher

        def compile(self, optimizer, metrics, distillation_loss):
            super().compile(optimizer=optimizer, metrics=metrics)
            self.distillation_loss = distillation_loss

        def call(self, x):
            return self.student(x)

        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None):
            soft = ops.softmax(self.teacher(x, training=False) / 3)
            hard = keras.losses.sparse_categorical_crossentropy(y, y_pred, from_logits=True)
            return ops.mean(hard) + self.distillation_loss(soft, ops.softmax(y_pred / 3))

    def network():
        return keras.Sequential([keras.Input((8, 8, 1)), layers.Flatten(), layers.Dense(3)])

    model = Distiller(network(), network())
    model.teacher.trainable = False
    model.compile("adam", ["sparse_categorical_accuracy"], keras.losses.KLDivergence())
    return model, (images, labels), IN_ORDER | {"batch_size": 12, "validation_split": 0.25}


def transformer():
    """Text: raw strings, embeddings of tokens and of positions, and attention with dropout."""
    rng = start()
    words = ["cat", "dog", "owl", "yak", "eel"]
    texts = np.array([" ".join(rng.choice(words, rng.integers(2, 7))) for _ in range(40)], object)

    class TokensAndPositions(layers.Layer):
        def __init__(self):
            super().__init__()
            self.tokens = layers.Embedding(8, 4)
            self.positions = layers.Embedding(6, 4)

        def call(self, x):
            return self.tokens(x) + self.positions(ops.arange(ops.shape(x)[-1]))

    class Block(layers.Layer):
        def __init__(self):
            super().__init__()
            self.attention = layers.MultiHeadAttention(2, 3, dropout=0.2, use_bias=False)
            self.norm = layers.LayerNormalization()
            self.dropout = layers.Dropout(0.1)

        def call(self, x):
            return self.norm(x + self.dropout(self.attention(x, x, use_causal_mask=True)))

    vectorize = layers.TextVectorization(output_sequence_length=6, vocabulary=words)
    inputs = keras.Input((), dtype="string")
    x = layers.GlobalAveragePooling1D()(Block()(TokensAndPositions()(vectorize(inputs))))
    model = keras.Model(inputs, layers.Dense(1, "sigmoid")(x))
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy", metrics=["auc"])
    labels = np.array(["cat" in text for text in texts], "float32")
    return model, (texts, labels), IN_ORDER | {"batch_size": 12}


def tagger():
    """Text: padded batches of any length from Python, masks, and a loss that ignores a class."""
    rng = start()
    sentences = [rng.integers(1, 9, rng.integers(1, 8)) for _ in range(26)]
    spec = tf.TensorSpec([None], tf.int64)
    data = tf.data.Dataset.from_generator(
        lambda: ((each, each % 3) for each in sentences), output_signature=(spec, spec)
    )
    recurrent = layers.Bidirectional(layers.GRU(3, return_sequences=True, dropout=0.2))
    model = keras.Sequential([layers.Embedding(9, 4, mask_zero=True), recurrent, layers.Dense(3)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=0)
    model.compile(keras.optimizers.RMSprop(0.01, clipnorm=0.1), loss, metrics=["accuracy"])
    return model, (data.padded_batch(5),), IN_ORDER


def forecaster():
    """Time series: windows over a series, an LSTM, and the usual callbacks."""
    series = np.sin(np.arange(70) / 3 + start().normal(0, 0.1, 70))[:, None]
    windows = keras.utils.timeseries_dataset_from_array(series, series[6:], 6, batch_size=16)
    scale = layers.Normalization()
    scale.adapt(series[:, None])
    model = keras.Sequential([keras.Input((6, 1)), scale, layers.LSTM(4), layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.02), "mse", metrics=[keras.metrics.R2Score()])
    callbacks = [
        keras.callbacks.ReduceLROnPlateau(patience=1, min_delta=9),
        keras.callbacks.EarlyStopping(patience=2, min_delta=9, restore_best_weights=True),
    ]
    return model, (windows,), {"epochs": 9, "validation_data": windows, "callbacks": callbacks}


def tabular():
    """Tabular: named columns, a lookup of strings, class weights and several metrics."""
    rng = start()
    frame = pd.DataFrame({"age": rng.normal(size=45), "town": rng.choice(["a", "b", "c"], 45)})
    inputs = {
        "age": keras.Input((1,), name="age"),
        "town": keras.Input((1,), dtype="string", name="town"),
    }
    town = layers.StringLookup(vocabulary=["a", "b", "c"], output_mode="one_hot")(inputs["town"])
    x = layers.Concatenate()([inputs["age"], ops.cast(town, "float32")])
    x = layers.Dense(5, "relu", activity_regularizer="l2")(x)
    model = keras.Model(inputs, layers.Dense(1, "sigmoid")(x))
    model.compile("adamw", "binary_crossentropy", metrics=["precision", "recall"])
    columns = {"age": frame[["age"]], "town": frame[["town"]].to_numpy(object)}
    data = tf.data.Dataset.from_tensor_slices((columns, (frame.age > 0).to_numpy("int32")))
    return model, (data.batch(11),), IN_ORDER | {"class_weight": {0: 0.5, 1: 3}}


def dual_encoder():
    """Vision and text: `call` itself compares every row with every other."""
    rng = start()

    class DualEncoder(keras.Model):
        def __init__(self):
            super().__init__()
            self.left = keras.Sequential([layers.Dense(4, "tanh"), layers.UnitNormalization()])
            self.right = keras.Sequential([layers.Dense(4, "tanh"), layers.UnitNormalization()])
            self.temperature = self.add_weight((), "ones")

        def call(self, pair):
            logits = self.left(pair[0]) @ ops.transpose(self.right(pair[1])) / self.temperature
            labels = ops.arange(ops.shape(logits)[0])
            self.add_loss(ops.mean(ops.sparse_categorical_crossentropy(labels, logits, True)))
            return logits

    model = DualEncoder()
    model.compile(keras.optimizers.Adam(0.02))
    return (
        model,
        ([rng.normal(size=(30, 3)), rng.normal(size=(30, 6))],),
        IN_ORDER | {"batch_size": 9},
    )


def vae():
    """Generative: a `train_step` of its own, inner models, and a layer that samples."""
    images, _ = pictures(start())

    class Sampling(layers.Layer):
        def __init__(self):
            super().__init__()
            self.seed_generator = keras.random.SeedGenerator(7)

        def call(self, inputs):
            mean, log_variance = inputs
            noise = keras.random.normal(ops.shape(mean), seed=self.seed_generator)
            return mean + ops.exp(log_variance / 2) * noise

    class VAE(keras.Model):
        def __init__(self, encoder, decoder):
            super().__init__()
            self.encoder = encoder
            self.decoder = decoder
            self.tracker = keras.metrics.Mean(name="loss")

        @property
        def metrics(self):
            return [self.tracker]

        def train_step(self, data):
            with tf.GradientTape() as tape:
                mean, log_variance, z = self.encoder(data)
                errors = keras.losses.binary_crossentropy(data, self.decoder(z))
                divergence = -0.5 * (1 + log_variance - mean**2 - ops.exp(log_variance))
                loss = ops.mean(ops.sum(errors, (1, 2))) + ops.mean(ops.sum(divergence, 1))
            gradients, _ = tf.clip_by_global_norm(tape.gradient(loss, self.trainable_weights), 1)
            self.optimizer.apply_gradients(zip(gradients, self.trainable_weights, strict=True))
            self.tracker.update_state(loss)
            return {"loss": self.tracker.result()}

    inputs = keras.Input((8, 8, 1))
    hidden = layers.Flatten()(inputs)
    moments = [layers.Dense(2)(hidden), layers.Dense(2)(hidden)]
    encoder = keras.Model(inputs, [*moments, Sampling()(moments)])
    decoder = [keras.Input((2,)), layers.Dense(64, "sigmoid"), layers.Reshape((8, 8, 1))]
    model = VAE(encoder, keras.Sequential(decoder))
    model.compile(keras.optimizers.SGD(0.1))
    return model, (images,), IN_ORDER | {"batch_size": 13}


def gan():
    """Generative: two optimizers, a batch of twice the size, and a penalty on a gradient."""
    points = start().normal(2, 1, (40, 3)).astype("float32")

    class GAN(keras.Model):
        def __init__(self, critic, generator):
            super().__init__()
            self.critic = critic
            self.generator = generator
            self.seeds = keras.random.SeedGenerator(3)

        def compile(self, critic_optimizer, generator_optimizer):
            super().compile()
            self.critic_optimizer = critic_optimizer
            self.generator_optimizer = generator_optimizer

        def train_step(self, real):
            count = ops.shape(real)[0]
            fake = self.generator(keras.random.normal((count, 2), seed=self.seeds), training=True)
            with tf.GradientTape() as tape:
                scores = self.critic(ops.concatenate([fake, real]), training=True)
                with tf.GradientTape() as inner:
                    inner.watch(between := (real + fake) / 2)
                    judged = self.critic(between, training=True)
                slopes = ops.norm(inner.gradient(judged, between), axis=1)
                gap = ops.mean(scores[:count]) - ops.mean(scores[count:])
                critic_loss = gap + ops.mean((slopes - 1) ** 2)
            weights = self.critic.trainable_weights
            self.critic_optimizer.apply(tape.gradient(critic_loss, weights), weights)

            noise = keras.random.normal((count, 2), seed=self.seeds)
            with tf.GradientTape() as tape:
                generator_loss = -ops.mean(self.critic(self.generator(noise, training=True)))
            weights = self.generator.trainable_weights
            self.generator_optimizer.apply(tape.gradient(generator_loss, weights), weights)
            return {"critic_loss": critic_loss, "generator_loss": generator_loss}

    critic = [keras.Input((3,)), layers.Dense(6, "tanh"), layers.Dropout(0.2), layers.Dense(1)]
    generator = [keras.Input((2,)), layers.Dense(6), layers.BatchNormalization(), layers.Dense(3)]
    model = GAN(keras.Sequential(critic), keras.Sequential(generator))
    model.compile(keras.optimizers.SGD(0.05, 0.5), keras.optimizers.SGD(0.05))
    return model, (tf.data.Dataset.from_tensor_slices(points).batch(11),), IN_ORDER
