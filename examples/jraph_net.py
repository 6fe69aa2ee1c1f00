"""A small jraph network and its training step, with nothing in it that knows of PyTorch."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import jraph


def initial_weights(node_features: int, width: int = 32) -> list[jax.Array]:
    shapes = [(node_features, width), (width, width), (width,)]
    keys = jax.random.split(jax.random.PRNGKey(0), len(shapes))
    return [jax.random.normal(key, shape) / shape[0] ** 0.5 for key, shape in zip(keys, shapes)]


def predict(weights: list[jax.Array], graph: jraph.GraphsTuple) -> jax.Array:
    """One number for each graph."""
    network = jraph.GraphNetwork(
        update_edge_fn=lambda edges, senders, receivers, _: jax.nn.relu(senders @ weights[0]),
        update_node_fn=lambda nodes, sent, received, _: jax.nn.relu(received @ weights[1]),
        update_global_fn=lambda nodes, edges, _: nodes @ weights[2],
        aggregate_nodes_for_globals_fn=jraph.segment_mean,
    )
    return network(graph._replace(globals=None)).globals


def train_step(weights: list[jax.Array], graph: jraph.GraphsTuple, padded: bool = True) -> tuple[Any, jax.Array]:
    """The weights after one step of SGD, and the mean squared error over the real graphs."""
    real = jraph.get_graph_padding_mask(graph) if padded else None

    def loss_of(weights: list[jax.Array]) -> jax.Array:
        return jnp.mean(jnp.square(predict(weights, graph) - graph.globals.reshape(-1)), where=real)

    loss, gradients = jax.value_and_grad(loss_of)(weights)
    return [weight - 0.02 * gradient for weight, gradient in zip(weights, gradients)], loss
