import pytest
import torch
from order.cases import numbered, sequence
from torch import nn

import fastframe as ff

DATA = numbered(40)


def cells(batch):
    return [torch.tensor(sequence(row)) for row in batch["id"].tolist()]


class Bags(nn.Module):
    def __init__(self):
        super().__init__()
        self.bag = nn.EmbeddingBag(32, 4, include_last_offset=True)

    def forward(self, tokens):
        return self.bag(tokens.values, tokens.offsets) * tokens.lengths[:, None]

    def one_by_one(self, batch):
        return torch.stack([self.bag.weight[cell].sum(0) for cell in cells(batch)])


def test_embedding_bag_takes_values_and_offsets():
    model = Bags()
    for batch in ff.Loader(DATA, 7, shuffle=True, seed=0):
        outputs = model(batch["input_ids"]), model.one_by_one(batch)
        torch.testing.assert_close(*outputs)
        torch.testing.assert_close(
            *(torch.autograd.grad(output.sum(), model.bag.weight) for output in outputs)
        )


@pytest.mark.one_backend
def test_nested_tensors_go_through_layers_and_attention():
    embedding, batch = nn.Embedding(32, 8), DATA[[3, 1, 4]]

    def attend(tokens):
        heads = embedding(tokens).unflatten(-1, (2, 4)).transpose(1, 2)
        return nn.functional.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2)

    together = attend(batch["input_ids"].to_nested()).unbind()
    torch.testing.assert_close(list(together), [attend(cell[None])[0] for cell in cells(batch)])


@pytest.mark.one_backend
def test_a_compiled_model_takes_it_without_a_graph_for_each_shape():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    model = Bags()
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for batch in ff.Loader(DATA, 6, shuffle=True, seed=0):
        torch.testing.assert_close(compiled(batch["input_ids"]), model.one_by_one(batch))
    assert 1 <= len(graphs) <= 3
