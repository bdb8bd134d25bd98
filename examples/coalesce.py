"""Coalescing an edge list: sort its edges, add the weights of duplicates, and build the CSR offsets."""

import torch
from compare import DEVICE, assert_repeats, captured, compare

from gpuprims import bincount, compact, scan


def coalesce(edges, weights, nodes):
    """The host never waits, so the columns and weights keep the input's length. `offsets[-1]` of them are real."""
    room = len(weights)
    # A padded key has the row `nodes`, which bincount does not count.
    keys, inverse, _ = compact.unique(edges[0] * nodes + edges[1], return_inverse=True, size=room, fill_value=nodes**2)
    offsets = scan.lengths_to_offsets(bincount.bincount(keys // nodes, length=nodes))
    return offsets, keys % nodes, bincount.bincount(inverse, weights, length=room)


def coalesce_in_torch(edges, weights, nodes):
    matrix = torch.sparse_coo_tensor(edges, weights, (nodes, nodes), check_invariants=False).coalesce().to_sparse_csr()
    return matrix.crow_indices(), matrix.col_indices(), matrix.values()


def main(nodes=170_000, count=2_000_000):
    edges = (nodes * torch.rand(2, count, device=DEVICE) ** 2.5).long()
    weights = torch.rand(count, device=DEVICE)
    assert_repeats(lambda: coalesce(edges, weights, nodes))
    replay = captured(lambda: coalesce(edges, weights, nodes))

    def trimmed():
        offsets, columns, sums = replay()
        distinct = int(offsets[-1])
        return offsets, columns[:distinct], sums[:distinct]

    compare("Coalescing", trimmed, lambda: coalesce_in_torch(edges, weights, nodes), rtol=1e-5, atol=1e-5)


if __name__ == "__main__":
    main()
