"""Run a replica's stages, by adding them to the graph that is being traced."""

import functools
from collections.abc import Callable, Sequence
from typing import Protocol

import tensorflow as tf

from trainers.partition.functions import Function
from trainers.partition.graph import LOOPS, Graph, Node, Tensor
from trainers.partition.rewrite import Marks
from trainers.partition.schedule import Kind, Stage, stages_of


class Peers(Protocol):
    """The other replicas. All of them make the same calls, in the same order."""

    def sum(self, tensors: Sequence[tf.Tensor], are_gradients: Sequence[bool]) -> list[tf.Tensor]:
        """Return each tensor's sum over the replicas. Those that are ready first come first."""

    def from_first(
        self, compute: Callable[[], list[tf.Tensor]], dtypes: Sequence[tf.DType]
    ) -> list[tf.Tensor]:
        """Return what `compute` gives on the first replica. The others don't call it."""


class Runner:
    def __init__(self, graph: Graph, marks: Marks, token: tf.Variable) -> None:
        """Every function takes the `token`, so that TensorFlow keeps their effects in order.

        Without it, it would also order them after those of another replica in the same graph.
        """
        self._graph = graph
        self._marks = marks
        self._token = token
        self._stages = stages_of(graph, marks)
        self._functions: dict[Node, Function] = {}  # by a stage's first node
        self._bodies: dict[Node, list[Runner]] = {}
        # Inlined, micro-batches would run side by side, in the memory of the whole batch.
        has_turns = any(stage.turn for stage in self._stages)
        for stage in self._stages:
            first = stage.nodes[0]
            if stage.kind == Kind.OPENED:
                self._bodies[first] = [Runner(body, marks, token) for body in first.bodies]
            elif stage.kind != Kind.EXCHANGE:
                inputs = [*stage.inputs, Tensor(tf.resource)]
                part = Graph(inputs, stage.nodes, stage.outputs, stage.effects)
                self._functions[first] = Function(part, stage.kind == Kind.COMPILED, has_turns)

    def all_stages(self) -> list[Stage]:
        """Return its stages, and those of the loops and branches that it has opened."""
        runners = (runner for bodies in self._bodies.values() for runner in bodies)
        return self._stages + [stage for runner in runners for stage in runner.all_stages()]

    def run(self, inputs: Sequence[tf.Tensor], peers: Peers) -> list[tf.Tensor]:
        values = dict(zip(self._graph.inputs, inputs, strict=True))

        def value(tensor: Tensor) -> tf.Tensor:
            if tensor in values:
                return values[tensor]
            assert tensor.node and tensor.node.type == "Const"
            return tf.constant(tf.make_ndarray(tensor.node.attr("value")), tensor.dtype)

        for stage in self._stages:
            values.update(self._run_stage(stage, value, peers))
        return list(map(value, self._graph.outputs))

    def _run_stage(
        self, stage: Stage, value: Callable[[Tensor], tf.Tensor], peers: Peers
    ) -> dict[Tensor, tf.Tensor]:
        first = stage.nodes[0]
        if stage.kind == Kind.EXCHANGE:
            made = [node.outputs[0] for node in stage.nodes]
            own = [tf.ensure_shape(value(n.inputs[0]), n.outputs[0].shape) for n in stage.nodes]
            results = peers.sum(own, [self._marks.sums[node].is_gradient for node in stage.nodes])
        elif stage.kind == Kind.OPENED:
            made = first.outputs
            control_flow = self._loop if first.type in LOOPS else self._branch
            results = control_flow(first, list(map(value, first.inputs)), peers)
        else:
            made = stage.outputs
            arguments = [*map(value, stage.inputs), self._token.handle]
            call = functools.partial(self._functions[first], arguments)
            is_once = stage.kind == Kind.ONCE
            results = peers.from_first(call, [each.dtype for each in made]) if is_once else call()
        return dict(zip(made, results, strict=True))

    def _agreed(self, node: Node, decision: tf.Tensor, peers: Peers) -> tf.Tensor:
        """Return what decides the path through a loop or a branch, the same on all replicas.

        It is whole, but GPUs may round differently, and then some would wait for ever.
        """
        stages = (stage for body in self._bodies[node] for stage in body.all_stages())
        decision = tf.reshape(decision, [])
        if not any(stage.kind in (Kind.EXCHANGE, Kind.ONCE) for stage in stages):
            return decision
        (votes,) = peers.sum([tf.stack([tf.cast(decision, tf.int64), 1])], [False])
        return tf.cast(votes[0] // votes[1], decision.dtype)

    def _branch(self, node: Node, inputs: list[tf.Tensor], peers: Peers) -> list[tf.Tensor]:
        def branch(body: Runner) -> Callable[[], list[tf.Tensor]]:
            return lambda: [*body.run(inputs[1:], peers), tf.constant(0)]  # It must give something.

        branches = list(map(branch, self._bodies[node]))
        decision = self._agreed(node, inputs[0], peers)
        if node.type.endswith("If"):
            return tf.nest.flatten(tf.cond(decision, *branches))[:-1]
        return tf.nest.flatten(tf.switch_case(decision, branches))[:-1]

    def _loop(self, node: Node, inputs: list[tf.Tensor], peers: Peers) -> list[tf.Tensor]:
        condition, body = self._bodies[node]
        if not (tf.executing_eagerly() or isinstance(peers, _PeersInALoop)):
            peers = _PeersInALoop(peers)
        moving = [place for place, tensor in enumerate(inputs) if tensor.dtype != tf.resource]

        def filled(values: Sequence[tf.Tensor]) -> list[tf.Tensor]:
            moved = dict(zip(moving, values, strict=True))
            return [moved.get(place, tensor) for place, tensor in enumerate(inputs)]

        def goes_on(*values: tf.Tensor) -> tf.Tensor:
            return self._agreed(node, condition.run(filled(values), peers)[0], peers)

        def iterate(*values: tf.Tensor) -> list[tf.Tensor]:
            outputs = body.run(filled(values), peers)
            return [outputs[place] for place in moving]

        first = [inputs[place] for place in moving]
        any_shape = [tf.TensorShape(None)] * len(moving)
        return filled(tf.while_loop(goes_on, iterate, first, any_shape, parallel_iterations=1))


class _PeersInALoop:
    """Puts each exchange into a function that isn't inlined.

    Within a loop, a collective meets only those in a loop of the same name. And two replicas in one
    graph have loops of different names.
    """

    def __init__(self, peers: Peers) -> None:
        self._peers = peers

    def sum(self, tensors: Sequence[tf.Tensor], are_gradients: Sequence[bool]) -> list[tf.Tensor]:
        return _apart(lambda: self._peers.sum(tensors, are_gradients))

    def from_first(
        self, compute: Callable[[], list[tf.Tensor]], dtypes: Sequence[tf.DType]
    ) -> list[tf.Tensor]:
        return _apart(lambda: self._peers.from_first(compute, dtypes))


def _apart(function: Callable[[], list[tf.Tensor]]) -> list[tf.Tensor]:
    return tf.function(function, autograph=False, experimental_attributes={"_noinline": True})()
