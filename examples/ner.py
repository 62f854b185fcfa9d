"""Named entities: lists of tokens and tags, padded side by side, and tags decoded back to text."""

import random

import torch
from torch import nn

import fastframe as ff

IGNORED = -100
PLACES = ["Lisbon", "Nairobi", "Osaka", "New York", "Buenos Aires", "Cape Town"]
DAYS = ["Monday", "Friday", "next week", "last spring"]
PATTERNS = ["we fly to LOC DATE", "it rained in LOC", "DATE the train from LOC to LOC was late"]


def make_sentence(chance: random.Random) -> dict[str, list[str]]:
    tokens, tags = [], []
    for word in chance.choice(PATTERNS).split():
        entities = {"LOC": PLACES, "DATE": DAYS}.get(word)
        words = chance.choice(entities).split() if entities else [word]
        tokens += words
        tags += [f"{'I' if at else 'B'}-{word}" if entities else "O" for at in range(len(words))]
    return {"tokens": tokens, "tags": tags}


def main() -> None:
    torch.manual_seed(0)
    chance = random.Random(0)
    sentences = ff.Dataset(
        [make_sentence(chance) for _ in range(600)],
        (ff.Sequence(ff.Categorical("tokens"), max_length=32, pad=0), ff.Mask("tokens")),
        label=ff.Sequence(ff.Label("tags"), max_length=32, pad=IGNORED),
    )
    train, test = sentences.split(0.8, 0.2)
    schema = train.schema
    print(f"tags: {schema.classes('tags')}")

    embedding = nn.Embedding(schema.cardinality("tokens"), 16, padding_idx=0)
    tagger = nn.Conv1d(16, schema.cardinality("tags"), kernel_size=3, padding=1)

    def scores(tokens: torch.Tensor) -> torch.Tensor:
        return tagger(embedding(tokens).mT)

    optimizer = torch.optim.Adam([*embedding.parameters(), *tagger.parameters()], lr=0.03)
    loader = ff.Loader(train, batch_size=32, shuffle=True)
    for _ in range(3):
        for (tokens, _mask), tags in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores(tokens), tags, ignore_index=IGNORED).backward()
            optimizer.step()

    (tokens, mask), tags = test[:]
    print(f"test accuracy by token: {(scores(tokens).argmax(1) == tags)[mask].float().mean():.2f}")

    words = ["we", "sail", "to", "Cape", "Town", "next", "week"]
    tokens, _ = schema.encode([{"tokens": words}], label=False)
    print(list(zip(words, schema.decode("tags", scores(tokens).argmax(1)[0]), strict=True)))


if __name__ == "__main__":
    main()
