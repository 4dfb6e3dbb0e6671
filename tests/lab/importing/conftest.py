import shlex

import pandas as pd
import pytest
from helpers import write
from lab.importing.samples import HOLD_OUT


@pytest.fixture
def imported(cli):
    def run(content, flags=HOLD_OUT, code=0, output="lab"):
        text = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        return cli("import-runs", write("runs.csv", text), "--output", output, *shlex.split(flags), code=code)

    return run
