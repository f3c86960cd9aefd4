"""Uploads a CSV file, analyses it in a sandbox, and saves the chart. docs/e2b.md has the set-up.

usage: analyse_csv.py CHART.png
"""

import base64
import sys
from pathlib import Path

from e2b_code_interpreter import Sandbox

SALES = """month,region,sales
Jan,north,120
Jan,south,80
Feb,north,150
Feb,south,95
Mar,north,90
Mar,south,170
"""

# What a model would write.
CELLS = [
    """
    %matplotlib inline
    import pandas as pd
    sales = pd.read_csv("/data/sales.csv")
    totals = sales.groupby("region", as_index=False)["sales"].sum()
    totals
    """,
    """
    import matplotlib.pyplot as plt
    plt.bar(totals["region"], totals["sales"])
    plt.title("Sales by region");
    """,
]


def main() -> None:
    with Sandbox.create(timeout=1800) as sandbox:
        sandbox.files.write("/data/sales.csv", SALES)
        for cell in CELLS:
            execution = sandbox.run_code(cell, timeout=900)
            if execution.error:
                sys.exit(execution.error.traceback)
            for result in execution.results:
                if result.data:
                    print("table:", result.data)
                if result.png:
                    Path(sys.argv[1]).write_bytes(base64.b64decode(result.png))
                    bars = {bar.label: bar.value for bar in result.chart.elements}
                    print(f"chart: {result.chart.title}", bars)


if __name__ == "__main__":
    main()
