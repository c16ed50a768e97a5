import pandas as pd
import pytest


@pytest.fixture
def table_b():
    """Levels -1, 0, 1 with 2, 5, 8 successes in 10: α = 0 and β = -log 4 by maximum likelihood."""
    return pd.DataFrame({"stage": "field", "sir": [-1.0, 0.0, 1.0], "successes": [2, 5, 8], "trials": 10})
