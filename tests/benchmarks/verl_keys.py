"""Print data/verl_keys.csv: python tests/benchmarks/verl_keys.py WHEEL...

Each WHEEL is the file from `pip download --no-deps verl==RELEASE`, oldest first. Hydra composes its trainer's config.
"""

import csv
import json
import re
import sys
import tempfile
import zipfile
from pathlib import Path

from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

REFERENCE = re.compile(r"\$\{(?:oc\.select:)?(\.*)([\w.]+)(?:,.*)?\}")


def leaves(tree, prefix=""):
    """An empty section is a key too."""
    for key, value in tree.items():
        yield from leaves(value, f"{prefix}{key}.") if value and isinstance(value, dict) else [(prefix + key, value)]


def keys_of(wheel):
    """By key: its default as JSON, or else the key that it is a copy of."""
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(wheel).extractall(folder)
        with initialize_config_dir(f"{folder}/verl/trainer/config", version_base=None):
            config = compose("ppo_trainer")
    written = dict(leaves(OmegaConf.to_container(config)))
    resolved = dict(leaves(OmegaConf.to_container(config, resolve=True)))
    keys = {}
    for name, value in resolved.items():
        holder = next(key for key in written if f"{name}.".startswith(f"{key}."))  # a whole section may be a copy
        original = ""
        if reference := REFERENCE.fullmatch(str(written[holder])):
            section = holder.split(".")[: -len(reference[1])] if reference[1] else []
            original = ".".join([*section, reference[2]]) + name.removeprefix(holder)
        if not name.endswith("_target_"):
            keys[name] = ("", original) if original in resolved else (json.dumps(None if value == "???" else value), "")
    return keys


def main(wheels):
    rows, previous = [], {}
    for wheel in wheels:
        release, current = Path(wheel).name.split("-")[1], {}
        for name, value in keys_of(wheel).items():
            if (name, value) not in previous:
                rows.append([name, *value, release, release])
            current[name, value] = previous.get((name, value), rows[-1])
            current[name, value][-1] = release
        previous = current
    header = ["key", "default", "copy_of", "first_release", "last_release"]
    csv.writer(sys.stdout, lineterminator="\n").writerows([header, *sorted(rows, key=lambda row: (row[0], row[-1]))])


if __name__ == "__main__":
    main(sys.argv[1:])
