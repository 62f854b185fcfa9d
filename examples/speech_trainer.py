"""Train a tiny wav2vec2 CTC model in Hugging Face's Trainer, straight from a DataFrame.

The frame has a shuffled index, text columns, audio arrays of shape [1, T] and lists of labels. Given to the
Trainer itself it raises `KeyError: 0`, and `datasets` refuses its 2-D cells.
"""

import tempfile

import numpy as np
import pandas as pd
import torch
from transformers import Trainer, TrainingArguments, Wav2Vec2Config, Wav2Vec2ForCTC, set_seed

import fastframe as ff

LETTERS = "_abcd"  # The first is CTC's blank.


def make_frame(rows: int) -> pd.DataFrame:
    """Recordings in which each letter is a tone."""
    rng = np.random.default_rng(0)
    labels = [(1 + rng.permutation(4)[: rng.integers(1, 4)]).tolist() for _ in range(rows)]
    audio = [np.concatenate([np.sin(0.4 * letter * np.arange(200)) for letter in word]) for word in labels]
    frame = pd.DataFrame(
        {
            "path": [f"clip{row}.wav" for row in range(rows)],
            "sentence": ["".join(LETTERS[letter] for letter in word) for word in labels],
            "audio": [samples[None] for samples in audio],
            "labels": labels,
        }
    )
    return frame.sample(frac=1, random_state=0)


def make_model() -> Wav2Vec2ForCTC:
    config = Wav2Vec2Config(
        vocab_size=len(LETTERS),
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        conv_dim=(16, 16),
        conv_kernel=(20, 4),
        conv_stride=(10, 4),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        feat_extract_norm="layer",
        mask_time_prob=0.0,
        layerdrop=0.0,
        ctc_loss_reduction="mean",
    )
    return Wav2Vec2ForCTC(config)


def main() -> None:
    set_seed(0)
    dataset = ff.Dataset(
        make_frame(64),
        {
            "input_values": ff.Sequence("audio", flatten=True, pad=0.0),
            "attention_mask": ff.Mask("audio"),
            "labels": ff.Sequence("labels", pad=-100),
        },
    )
    print(dataset)

    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            num_train_epochs=6,
            per_device_train_batch_size=16,
            learning_rate=1e-2,
            dataloader_pin_memory=torch.cuda.is_available(),
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = Trainer(make_model(), arguments, train_dataset=dataset, data_collator=dataset.collate)
        before = trainer.evaluate(dataset)["eval_loss"]
        trainer.train()
        after = trainer.evaluate(dataset)["eval_loss"]

    print(f"CTC loss: {before:.2f} before training, {after:.2f} after")
    assert after < before / 2


if __name__ == "__main__":
    main()
