"""A case for each rule: a function of random arrays, with that op in it or in its gradient.

A case takes a `Draw`, and returns the function and its arguments.
"""

import functools

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from trainers.partition import rules

raw = tf.raw_ops
CASES = {}


class Draw:
    """Random shapes, in which any axis may be one that could hold the batch's rows."""

    def __init__(self, seed, rows):
        self.rng = np.random.default_rng(seed)
        self.rows = rows

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def length(self):
        return self.choice(1, 2, 3, self.rows, 2 * self.rows)

    def shape(self, fewest=1, most=3):
        """At least one axis is as long as the batch."""
        shape = [self.length() for _ in range(self.rng.integers(fewest, most + 1))]
        shape[self.rng.integers(len(shape))] = self.rows
        return shape

    def broadcastable(self, shape):
        shape = shape[self.choice(0, 0, self.rng.integers(len(shape) + 1)) :]
        return [self.choice(1, length, length) for length in shape]

    def axis(self, shape, extra=0):
        rank = len(shape) + extra
        return int(self.rng.integers(-rank, rank))

    def floats(self, *shape):
        return self.rng.uniform(0.1, 0.9, shape).astype("float32")

    def integers(self, stop, *shape):
        return self.rng.integers(stop, size=shape, dtype="int32")

    def pictures(self, dimensions=2, channels=2):
        return self.floats(self.choice(1, 2) * self.rows, *[4] * dimensions, channels)


def case(*ops):
    def register(function):
        CASES[function.__name__] = (set(ops), function)
        return function

    return register


# Arithmetic

ARGUMENTS = {  # where floats don't do
    **dict.fromkeys(("BitwiseAnd", "BitwiseOr", "BitwiseXor"), lambda x: tf.cast(9 * x, tf.int32)),
    **dict.fromkeys(("LogicalAnd", "LogicalNot", "LogicalOr"), lambda x: x > 0.5),
    **dict.fromkeys(("ComplexAbs", "Conj", "Imag", "Real"), lambda x: tf.complex(x, 1 - x)),
    "Acosh": lambda x: x + 1,
}
CALLS = {  # where the op has attributes, or doesn't broadcast
    "Cast": lambda x, y: tf.cast(9 * x, tf.int32),
    "CheckNumerics": lambda x, y: tf.debugging.check_numerics(x, ""),
    "ClipByValue": lambda x, y: raw.ClipByValue(t=x, clip_value_min=0.3, clip_value_max=0.6),
    "SelectV2": lambda x, y: tf.where(x > 0.5, y, x),
}


@case(*rules.ELEMENTWISE, "AddN", "Identity", "ZerosLike", "Select", "EnsureShape", "L2Loss")
def elementwise(draw):
    def call(name, x, y):
        if name in CALLS:
            return CALLS[name](x, y)
        names = [each.name for each in op_def_registry.get(name).input_arg]
        given = (x, 0.5 - x if name.endswith("Grad") else y)
        arguments = map(ARGUMENTS.get(name, lambda each: each), given)
        return getattr(raw, name)(**dict(zip(names, arguments, strict=False)))

    def function(x, y):
        x, y = tf.stop_gradient(x), tf.stop_gradient(y)
        first_column = x[(slice(None), *[0] * (len(shape) - 1))]
        return [
            *(call(name, x, y) for name in rules.ELEMENTWISE),
            *(tf.add_n([x, x**2]), tf.identity(x), raw.ZerosLike(x=x), tf.nn.l2_loss(x)),
            raw.Select(condition=first_column > 0.5, x=x, y=-x),
            tf.ensure_shape(x, x.shape),
        ]

    shape = draw.shape(1, 2)
    return function, draw.floats(*shape), draw.floats(*draw.broadcastable(shape))


@case("Mul", "Sum", "Reshape", "Shape")
def gradient_of_a_broadcast(draw):
    shape = draw.shape()
    one, other = (draw.floats(*each) for each in (shape, draw.broadcastable(shape)))
    return lambda x, y: [x * y + y, tf.raw_ops.Shape(input=x)], one, other


@case("Sum", "Mean", "Max", "Min", "Prod", "All", "Any", "ArgMax", "ArgMin", "Size", "Tile")
def reductions(draw):
    shape = draw.shape()
    axes = draw.choice(None, [draw.axis(shape)], sorted({0, len(shape) - 1}))
    options = {"axis": axes, "keepdims": draw.choice(True, False)}
    axis = draw.axis(shape)

    def function(x):
        numeric = (tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min)
        return [
            *(reduce(x, **options) for reduce in numeric),
            tf.reduce_prod(tf.stop_gradient(x) + 0.5, **options),
            tf.reduce_mean(tf.cast(9 * x, tf.int32), **options),
            *(tf.reduce_all(x > 0.15, **options), tf.reduce_any(x > 0.85, **options)),
            *(tf.argmax(x, axis), tf.argmin(x, axis), raw.Size(input=x)),
        ]

    return function, draw.floats(*shape)


@case("Cumsum", "Cumprod", "CumulativeLogsumexp", "ReverseV2", "Roll")
def along_an_axis(draw):
    shape = draw.shape(2)
    axis = draw.axis(shape)
    scans = (tf.cumsum, tf.math.cumprod, tf.math.cumulative_logsumexp)
    return (
        lambda x: [*(scan(x, axis) for scan in scans), tf.reverse(x, [axis]), tf.roll(x, 1, axis)],
        draw.floats(*shape),
    )


@case("MatMul", "BatchMatMulV2")
def matrix_products(draw):
    lead = draw.choice([], draw.shape(1, 2))
    i, j, k = draw.rng.permutation([draw.rows, draw.length(), draw.length()]).tolist()
    flips = draw.choice(True, False), draw.choice(True, False)
    one = draw.floats(*lead, *([k, i] if flips[0] else [i, k]))
    other = draw.floats(*draw.broadcastable(lead), *([j, k] if flips[1] else [k, j]))
    return lambda x, y: tf.matmul(x, y, *flips), one, other


@case("Einsum")
def einsum(draw):
    equation = draw.choice("abc,cd->abd", "...c,cd->...d", "ab,ab->", "aab,bc->ac", "a...,ad->d...")
    lengths = dict(zip("abcd.", draw.shape(5, 5), strict=True)) | {"a": draw.rows}
    terms = equation.replace("...", ".").partition("->")[0].split(",")
    arrays = [draw.floats(*(lengths[label] for label in term)) for term in terms]
    return functools.partial(tf.einsum, equation), *arrays


@case("BiasAdd", "BiasAddGrad")
def bias(draw):
    shape = draw.shape(2, 4)
    layout = draw.choice("NHWC", "NCHW") if len(shape) == 4 else "NHWC"
    channels = shape[layout.index("C") if len(shape) == 4 else -1]
    return lambda x, b: tf.nn.bias_add(x, b, layout), draw.floats(*shape), draw.floats(channels)


@case("Softmax", "LogSoftmax", "TopKV2", "Bitcast", "MatrixBandPart", "OneHot")
def last_axes(draw):
    shape = draw.shape(3)
    axis = draw.choice(-1, 0, 1)

    def function(x):
        halves = tf.bitcast(x, tf.int16)
        return [
            *(tf.nn.softmax(x), tf.nn.log_softmax(x), *tf.math.top_k(x, 1)),
            *(halves, tf.bitcast(halves, tf.float32), tf.linalg.band_part(x, 1, 0)),
            tf.one_hot(tf.cast(3 * x, tf.int32), 3, axis=axis),
        ]

    return function, draw.floats(*shape)


@case("FFT", "IFFT", "FFT2D", "IFFT2D", "RFFT", "IRFFT")
def fourier(draw):
    def function(x):
        both = tf.complex(x, x**2)
        transforms = (tf.signal.fft, tf.signal.ifft, tf.signal.fft2d, tf.signal.ifft2d)
        return [*(each(both) for each in transforms), tf.signal.irfft(tf.signal.rfft(x, [4]), [4])]

    return function, draw.floats(*draw.shape(2), 4)


@case("SparseSoftmaxCrossEntropyWithLogits", "SoftmaxCrossEntropyWithLogits", "InTopKV2")
def cross_entropy(draw):
    def function(logits, labels, soft):
        return [
            *raw.SparseSoftmaxCrossEntropyWithLogits(
                features=tf.stop_gradient(logits), labels=labels
            ),
            tf.nn.softmax_cross_entropy_with_logits(soft, logits),
            tf.math.in_top_k(labels, logits, 1),
        ]

    shape = draw.rows, draw.length()
    return function, draw.floats(*shape), draw.integers(shape[1], shape[0]), draw.floats(*shape)


# Pictures


@case("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter")
def convolution(draw):
    stride = draw.choice(1, 2)
    return (
        lambda x, k: tf.nn.conv2d(x, k, stride, "SAME"),
        draw.pictures(),
        draw.floats(3, 3, 2, draw.rows),
    )


@case("SpaceToBatchND", "BatchToSpaceND")
def dilation(draw):
    """Its blocks of rows also meet other ops: some that keep them, and some that gather them."""

    def function(x, kernel, other):
        blocks = tf.space_to_batch(x, [2, 1], [[0, 0], [0, 0]])
        with_other = blocks * tf.concat([other, -other], 0) * other[:1]
        return [
            tf.nn.convolution(x, tf.reshape(kernel, (3, 3, 2, 1)), padding="SAME", dilations=2),
            *(with_other, with_other[0], tf.reduce_mean(with_other), tf.reshape(with_other, [-1])),
            tf.batch_to_space(with_other, [1, 2], [[0, 0], [0, 0]]),
        ]

    pictures = draw.pictures()
    return function, pictures, draw.floats(3, 3, 2, 1), draw.floats(len(pictures), 2, 4, 2)


@case("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2")
def convolution_3d(draw):
    kernel = draw.floats(2, 2, 2, 2, 3)
    return lambda x, k: tf.nn.conv3d(x, k, [1] * 5, "VALID"), draw.pictures(3), kernel


@case(*(name for name in rules.BY_FIRST_AXIS if "Depthwise" in name))
def depthwise(draw):
    kernel = draw.floats(3, 3, 2, 2)
    return lambda x, k: tf.nn.depthwise_conv2d(x, k, [1] * 4, "SAME"), draw.pictures(), kernel


@case(*(name for name in rules.BY_FIRST_AXIS if "Pool" in name))
def pools(draw):
    def function(*both):
        return [pool(x, 2, 2, "SAME") for x in both for pool in (tf.nn.max_pool, tf.nn.avg_pool)]

    return function, draw.pictures(), draw.pictures(3)


@case(*(name for name in rules.BY_FIRST_AXIS if "Resize" in name))
def resizing(draw):
    methods = ("bicubic", "bilinear", "nearest")
    return lambda x: [tf.image.resize(x, (5, 7), each) for each in methods], draw.pictures()


@case("DepthToSpace", "SpaceToDepth", "ExtractImagePatches", "LRN", "LRNGrad")
def rearranging(draw):
    def function(x):
        window = [1, 2, 2, 1]
        patches = tf.image.extract_patches(tf.stop_gradient(x), window, window, [1] * 4, "SAME")
        return [tf.nn.depth_to_space(x, 2), patches, tf.nn.local_response_normalization(x, 1)]

    return function, draw.pictures(channels=4)


@case("RGBToHSV", "HSVToRGB", "AdjustHue", "AdjustSaturation", "AdjustContrastv2")
def colours(draw):
    def function(x):
        x = tf.stop_gradient(x)
        changes = (tf.image.adjust_hue, tf.image.adjust_saturation, tf.image.adjust_contrast)
        return [tf.image.rgb_to_hsv(x), tf.image.hsv_to_rgb(x), *(each(x, 0.3) for each in changes)]

    return function, draw.floats(*draw.shape(3, 4), 3)


@case("ImageProjectiveTransformV3")
def affine(draw):
    def function(x, transforms):
        options = {"output_shape": (3, 3), "fill_value": 0.0, "interpolation": "BILINEAR"}
        return raw.ImageProjectiveTransformV3(
            images=tf.stop_gradient(x), transforms=tf.stop_gradient(transforms), **options
        )

    pictures = draw.pictures()
    return function, pictures, draw.floats(draw.choice(1, len(pictures)), 8)


# Shapes


@case("Reshape", "Transpose", "ExpandDims", "Squeeze")
def reshaping(draw):
    shape = draw.shape(2, 4)
    order = draw.rng.permutation(len(shape)).tolist()
    axis = draw.axis(shape, extra=1)
    merged = draw.axis(shape) % (len(shape) - 1)

    def function(x):
        old = tf.unstack(tf.shape(x))
        joined = tf.reshape(x, [*old[:merged], -1, *old[merged + 2 :]])
        expanded = tf.expand_dims(x, axis)
        return [
            *(joined, tf.reshape(joined**2, old), tf.reshape(x, [old[each] for each in order])),
            *(tf.transpose(x, order), expanded, tf.squeeze(expanded, [axis]), tf.squeeze(x)),
        ]

    return function, draw.floats(*shape)


@case("Pack", "Unpack", "ConcatV2", "Split", "SplitV", "Slice")
def joining(draw):
    shape = draw.shape(2)
    axis = draw.axis(shape)

    def function(x, y):
        stacked, joined = tf.stack([x, y], axis), tf.concat([x, y], axis)
        parts = [*tf.split(joined, 2, axis), *tf.split(joined, [1, -1], axis)]
        return [stacked, joined, *tf.unstack(stacked**2, 2, axis), *parts]

    return function, draw.floats(*shape), draw.floats(*shape)


@case("Pad", "PadV2", "MirrorPad", "MirrorPadGrad", "Slice")
def padding(draw):
    shape = draw.shape(2)
    ends = [draw.choice((0, 0), (0, 0), (1, 0), (1, 1)) for _ in shape]
    begin = [draw.choice(0, 0, length - 1) for length in shape]
    size = [draw.choice(-1, 1, length - start) for length, start in zip(shape, begin, strict=True)]

    def function(x):
        padded = [tf.pad(x, ends), tf.pad(x, ends, constant_values=2), tf.pad(x, ends, "SYMMETRIC")]
        return [*padded, tf.slice(x, begin, size)]

    return function, draw.floats(*shape)


@case("StridedSlice", "StridedSliceGrad")
def indexing(draw):
    shape = draw.shape(2, 4)

    def index():
        parts = (slice(None), slice(None), slice(0, draw.rows), slice(1), slice(-1), slice(1, None))
        entries = [draw.choice(*parts, slice(None, None, -1), 0, -1) for _ in shape]
        first, last = sorted(draw.rng.integers(len(shape) + 1, size=2))
        entries[first:last] = draw.choice([...], entries[first:last])
        entries.insert(draw.rng.integers(len(entries) + 1), None)
        return tuple(entries)

    indices = [index() for _ in range(6)]
    return lambda x: [x[each] for each in indices], draw.floats(*shape)


@case("Fill", "BroadcastTo", "Tile")
def spreading(draw):
    shape = draw.shape()
    small = draw.broadcastable(shape)
    times = [draw.choice(1, 1, 2) for _ in shape]

    def function(x, y):
        full = tf.shape(x)
        ones = tf.reshape(tf.reduce_sum(y), [1] * len(shape))
        made = (tf.fill(full, tf.reduce_max(y)), tf.broadcast_to(y, full), tf.tile(ones, full))
        return [*(x * each for each in made), tf.tile(x, times)]

    return function, draw.floats(*shape), draw.floats(*small)


@case(*rules.DRAWS)
def random_numbers(draw):
    dtype = draw.choice(tf.float32, tf.float16, tf.bfloat16, tf.float64)
    counter = np.array([draw.choice(5, 2**64 - 1000), 7], np.uint64)

    def function(x):
        shape = tf.shape(x)
        state = {"key": np.array([3], np.uint64), "counter": counter, "alg": 1}
        draws = [
            tf.random.stateless_uniform(shape, (1, 2), dtype=dtype),
            tf.random.stateless_normal(shape, (1, 2), dtype=dtype),
            raw.StatelessRandomUniformV2(shape=shape, **state),
        ]
        return [x + tf.cast(each, tf.float32) for each in draws]

    width = rules.LARGE_DRAW // draw.rows + draw.choice(1, 2, 3, 4)
    return function, draw.floats(draw.choice(1, 2) * draw.rows, width)


# Indices


@case("GatherV2", "UnsortedSegmentSum")
def gathering(draw):
    table = draw.shape(2, 3)
    shared = draw.choice(0, 1)
    axis = int(draw.rng.integers(shared, len(table)))
    indices = draw.integers(table[axis], *table[:shared], *draw.shape(1, 2))
    return lambda x, i: tf.gather(x, i, axis=axis, batch_dims=shared), draw.floats(*table), indices


@case("ResourceGather", "GatherNd", "ScatterNd")
def looking_up(draw):
    table = draw.floats(3, 2)
    with tf.init_scope():
        variable = tf.Variable(table)

    def function(x, indices):
        return [variable.sparse_read(indices), tf.gather_nd(x, indices[..., None]) ** 2]

    return function, table, draw.integers(3, *draw.shape())


@case("ReverseSequence")
def reversing(draw):
    rows_axis = draw.choice(0, 1)
    x = draw.floats(draw.rows, 3, 2).swapaxes(0, rows_axis)
    lengths = draw.integers(4, draw.rows)
    return lambda x, n: tf.reverse_sequence(x, n, 1 - rows_axis, rows_axis), x, lengths


@case("Assert")
def asserting(draw):
    def function(x):
        x = tf.stop_gradient(x)
        raw.Assert(condition=tf.reduce_all(x > 0), data=[x, tf.reduce_sum(x)])
        return x

    return function, draw.floats(*draw.shape())


# Lists and Optionals


@case(*(name for name in rules.RULES if "TensorList" in name))
def loops(draw):
    def function(steps, weight):
        outputs = tf.scan(lambda state, x: tf.tanh(state * x + weight), steps)
        return [outputs, tf.map_fn(tf.square, outputs)]

    shape = draw.shape(1, 2)
    return function, draw.floats(draw.choice(3, draw.rows), *shape), draw.floats(shape[-1])


@case("OptionalNone", "OptionalFromValue", "OptionalGetValue", "OptionalHasValue")
def branches(draw):
    def function(x, y):
        is_large = tf.reduce_mean(x) > 0.5
        chosen = tf.cond(is_large, lambda: tf.sin(x * y) ** 2, lambda: tf.cos(x + 1) * y)
        return [chosen, tf.experimental.Optional.from_value(tf.stop_gradient(x)).has_value()]

    shape = draw.shape()
    return function, draw.floats(*shape), draw.floats(*draw.broadcastable(shape))


# Partial sums


def linear(draw):
    """It has each op of LINEAR and SHAPE_ONLY, on a partial sum of the first argument."""

    def function(x, w):
        x, w = tf.stop_gradient(x), tf.stop_gradient(w)

        def sums():
            return tf.reduce_sum(tf.sin(x), 0)

        def batch():
            return tf.reduce_sum(x[:, None], 0)

        gradient = {"shape": [4, 2], "begin": [1], "end": [4], "strides": [1]}
        linear = [
            *(raw.Add(x=sums(), y=sums()), tf.add_n([sums(), sums()]), sums() + sums()),
            *(sums() - sums(), tf.stack([sums(), sums()]), tf.concat([sums(), sums()], 1)),
            *(sums() @ w, batch() @ w, tf.einsum("ab,bc->ac", sums(), w), w[0] * sums(), -sums()),
            *(sums() / w[0], tf.math.divide_no_nan(sums(), w[0]), tf.cast(sums(), tf.float64)),
            *(tf.identity(sums()), tf.expand_dims(sums(), 0), tf.squeeze(batch(), 0)),
            *(tf.reduce_mean(sums()), tf.reduce_sum(sums(), 1), tf.reshape(sums(), [-1])),
            *(tf.transpose(sums()), sums()[1:], tf.slice(sums(), [1, 0], [1, 2])),
            tf.pad(sums(), [(1, 0), (0, 0)])[1:],
            raw.StridedSliceGrad(dy=sums(), **gradient)[1:],
        ]
        shapes = [raw.OnesLike(x=sums()), raw.ZerosLike(x=sums())]
        unknown = tf.reduce_sum(x[:, : tf.cast(3 * w[0, 0], tf.int32) + 1], 0)
        traps = [sums() + w[0], w[0] / sums(), sums() * sums(), tf.cast(9 * sums(), tf.int32)]
        return [*linear, *shapes, raw.Shape(input=unknown), raw.Size(input=unknown), *traps]

    return function, draw.floats(draw.rows, 3, 2), draw.floats(2, 2)
