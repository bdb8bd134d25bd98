"""Each sample as a differentiable function from one 1-D float tensor to another, to test what all functions promise."""

import pytest
import torch

from gpuprims.runtime.samples import Indexer, load_samples

SAMPLES = {sample.name: sample for sample in load_samples()}
REGULAR = Indexer()


def call_of(sample):
    takes_floats = torch.float32 in sample.dtypes

    def call(x):
        results = sample.function(**sample.keywords(x if takes_floats else (x > 0).long(), REGULAR, {}))
        results = [result.flatten() for result in (results if isinstance(results, tuple) else (results,))]
        floats = [result for result in results if result.is_floating_point()]
        if not results[0].is_floating_point():  # x gives the result a gradient
            return torch.cat([*[result.to(x.dtype) for result in results], x])
        return floats[0] if len(floats) == 1 else torch.cat(floats)

    return call


CALLS = {name: call_of(sample) for name, sample in SAMPLES.items()}

each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS.keys())
