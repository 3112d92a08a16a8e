"""The two ways in which an array lies on the mesh."""

from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec


def replicated(mesh: Mesh | AbstractMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_batch(mesh: Mesh | AbstractMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec("batch"))
