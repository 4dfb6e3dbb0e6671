import pandas as pd
import pytest

from rlvrambench.files.writing import spreadsheet_text


@pytest.mark.parametrize("number", ["-1.5", "+3", "-1e-05", "-.5", "-5%"])
def test_a_signed_number_stays_a_number(number):
    assert spreadsheet_text(pd.DataFrame({"note": [number]})) == f"note\n{number}\n"


@pytest.mark.parametrize("formula", ["=1+1", "-1+1", "-A1", "+SUM(A1)", "@A1", " -2*3"])
def test_a_formula_stays_text(formula):
    assert spreadsheet_text(pd.DataFrame({"note": [formula]})) == f"note\n'{formula}\n"
