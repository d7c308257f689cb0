import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def code_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
