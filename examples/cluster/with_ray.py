"""Ray Train's workers, fed by a Stream and then by Ray Data. It needs `pip install "fastframe[ray]"`.

    python examples/cluster/with_ray.py FOLDER

It starts a local cluster, unless RAY_ADDRESS names one. Every machine must see FOLDER.
"""

import sys
from pathlib import Path
from typing import Any

import clicks
import ray
import ray.train
import torch
from ray.train.torch import TorchTrainer, get_device, prepare_model

import fastframe as ff

EPOCHS, BATCH_SIZE, WORKERS = 2, 125, 2


def learn(schema: ff.Schema, batches: Any) -> None:
    model = prepare_model(clicks.new_model(schema))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    for epoch in range(EPOCHS):
        rows = right = 0
        for x, y in batches:
            rows, right = rows + len(y), right + clicks.take_step(model, optimizer, x, y)
        clicks.report(epoch, rows, right)


def from_stream(config: dict[str, Any]) -> None:
    """The stream arrives as its footers and its fit. Each worker reads its own share of the files."""
    stream = config["stream"]
    loader = ff.Loader(stream, BATCH_SIZE, shuffle=True, seed=0, distributed=True, device=get_device())
    learn(stream.schema, loader)


def from_ray_data(config: dict[str, Any]) -> None:
    """Ray Data reads, shuffles and shards, and the schema makes the tensors."""
    schema, shard = config["schema"], ray.train.get_dataset_shard("train")
    learn(schema, shard.iter_torch_batches(batch_size=BATCH_SIZE, collate_fn=schema.encode))


def main(folder: Path) -> None:
    data = folder / "data"
    data.mkdir(parents=True, exist_ok=True)
    clicks.write_files(data)
    stream = ff.Stream(data, clicks.FIELDS, label="clicked", buffer="200kB")

    ray.cloudpickle.register_pickle_by_value(clicks)
    ray.init(include_dashboard=False)
    common = {
        "scaling_config": ray.train.ScalingConfig(num_workers=WORKERS, resources_per_worker={"CPU": 0.25}),
        "run_config": ray.train.RunConfig(storage_path=str(folder / "runs")),
    }
    TorchTrainer(from_stream, train_loop_config={"stream": stream}, **common).fit()
    datasets = {"train": ray.data.read_parquet(str(data)).random_shuffle(seed=0).materialize()}
    TorchTrainer(
        from_ray_data, train_loop_config={"schema": stream.schema}, datasets=datasets, **common
    ).fit()
    ray.shutdown()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
