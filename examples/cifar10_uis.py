"""OrthoGrad and its baselines on a fine-tuned ResNet-18, with little retained data. See docs/uis-benchmark.md.

    RESCIND_DATA=FOLDER python examples/cifar10_uis.py

The folder holds cifar10.parquet (`image_id`, `split`, `image`, `label`, `label_name`) and flickr8k.parquet
(`image_id`, `image`). Each run is cached under runs/uis as it ends, so the command can be stopped and started again.
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from benchmarks.uis.run import main

    main()
