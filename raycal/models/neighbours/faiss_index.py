"""Searching many keys at once with faiss: exactly in a small log, and at a checked recall in a large one."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from raycal.kernels import kernel
from raycal.models.neighbours.groups import TIE_FLOOR, TIE_RATIO

MAX_EXACT_PAIRS = 10**9
MIN_RECALL = 0.99  # on the sample, which leaves room for its error over the 0.98 that is promised
RECALL_SAMPLE = 1000
CHUNK = 65_536


class FaissIndex:
    """The rows `points` of `keys`, to be searched from the rows `queries`, for k neighbours that matter."""

    def __init__(self, keys: np.ndarray, points: np.ndarray, queries: np.ndarray, k: int, seed: int) -> None:
        import faiss

        self._keys, self._points, self._probes, self.recall = keys, points, 0, 1.0
        width = keys.shape[1]
        self._lists = int(min(2 * np.sqrt(len(points)), len(points) // 40))
        if len(points) * len(queries) <= MAX_EXACT_PAIRS or self._lists < 8:
            self._index: Any = faiss.IndexFlatL2(width)
            self._index.add(keys[points])
            return
        rng = np.random.default_rng(seed)
        # Half precision only proposes neighbours, which are then measured exactly.
        self._index = faiss.index_factory(width, f"IVF{self._lists},SQfp16")
        self._index.cp.niter = 8
        self._index.train(keys[rng.choice(points, 40 * self._lists, replace=False)])
        for chunk in _chunks(len(points)):
            self._index.add(keys[points[chunk]])
        self._raise_probes(rng.choice(queries, min(RECALL_SAMPLE, len(queries)), replace=False), k)

    def search(
        self, queries: np.ndarray, count: int, among: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Places in `points` and squared distances, [queries, count], nearest first; -1 and inf for none.

        `among` is a mask over the points.
        """
        import faiss

        bits = None if among is None else np.packbits(among, bitorder="little")
        selector = None if bits is None else faiss.IDSelectorBitmap(bits)  # type: ignore[call-arg, arg-type]
        wanted = min(count, len(self._points) if among is None else int(among.sum()))
        found = np.full((len(queries), count), -1, np.int32)
        for chunk in _chunks(len(queries) if wanted else 0):
            open_, probes = np.arange(len(queries))[chunk], self._probes
            while len(open_):
                options = faiss.SearchParametersIVF()  # an exact index reads only the selector
                options.sel, options.nprobe = selector, probes
                found[open_] = self._index.search(self._keys[queries[open_]], count, params=options)[1]
                if not 0 < probes < self._lists:
                    break
                open_, probes = open_[found[open_, wanted - 1] < 0], 4 * probes
        return found, _sort_exactly(self._keys, self._points, queries, found)

    def _raise_probes(self, sample: np.ndarray, k: int) -> None:
        import faiss

        heap = faiss.ResultHeap(len(sample), 2 * k + 2)
        for chunk in _chunks(len(self._points)):
            distances, found = faiss.knn(self._keys[sample], self._keys[self._points[chunk]], 2 * k + 2)
            heap.add_result(distances, np.where(found < 0, -1, found + chunk.start))
        heap.finalize()
        exact = _sort_exactly(self._keys, self._points, sample, heap.I.astype(np.int32))
        itself = exact[:, 0] == 0
        furthest = exact[np.arange(len(sample)), k - 1 + itself] * (1 + TIE_RATIO) + TIE_FLOOR
        self.recall = 0.0
        while self.recall < MIN_RECALL and self._probes < self._lists:
            self._probes += 1 + self._probes // 2
            distances = self.search(sample, 2 * k + 2)[1]
            hits = ((distances > 0) & (distances <= furthest[:, None])).sum(1)
            self.recall = float(np.minimum(hits, k).mean() / k)


def exact_distances(queries: np.ndarray, points: np.ndarray, count: int) -> np.ndarray:
    """[queries, count]: squared, to the nearest points."""
    import faiss

    return faiss.knn(queries, points, count)[0]


def _chunks(length: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK) for start in range(0, length, CHUNK))


@kernel(fastmath={"reassoc"})
def _sort_exactly(keys: np.ndarray, points: np.ndarray, queries: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Sort `found` in place, and give its distances: faiss's own are too rough to tell ties."""
    distances = np.full(found.shape, np.inf, np.float32)
    for row in range(len(found)):
        for place in range(found.shape[1]):
            point = found[row, place]
            if point < 0:
                break
            distance = np.float32(0)
            for i in range(keys.shape[1]):
                step = keys[points[point], i] - keys[queries[row], i]
                distance += step * step
            while place and distances[row, place - 1] > distance:
                distances[row, place], found[row, place] = distances[row, place - 1], found[row, place - 1]
                place -= 1
            distances[row, place], found[row, place] = distance, point
    return distances
