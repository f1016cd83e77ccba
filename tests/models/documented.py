"""The linear model of docs/architecture.md, run from the page itself."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"
(SOURCE,) = re.findall(r"^```python\n(# linear\.py\n.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)
exec(SOURCE)
LINEAR = f"{__name__}:Linear"
