"""Draws the races in a file of saved figures: python -m benchmarks.chart FIGURES.json > docs/images/races.svg"""

import json
import sys
from pathlib import Path

_LEFT, _WIDTH, _BAR = 230, 380, 18
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2430 } .ours { fill: #4f5fe8 } .peer { fill: #a9afc0 }
.case { font-weight: 600 } .paper { fill: #fff }
"""

figures = json.loads(Path(sys.argv[1]).read_text())
parts, y = [], 40
for case, systems in figures.items():
    if len(systems) < 2 or "msg/s" not in systems["jorel"]:
        continue
    rates = {system: each["msg/s"] for system, each in systems.items()}
    parts.append(f'<text class="case" x="10" y="{y + 13}">{case}</text>')
    for system, rate in rates.items():
        width, kind = _WIDTH * rate / max(rates.values()), "ours" if system == "jorel" else "peer"
        parts.append(f'<text x="{_LEFT - 8}" y="{y + 13}" text-anchor="end">{system}</text>')
        parts.append(f'<rect class="{kind}" x="{_LEFT}" y="{y}" width="{width:.1f}" height="{_BAR - 2}" rx="2"/>')
        parts.append(f'<text x="{_LEFT + width + 6:.1f}" y="{y + 13}">{rate:,.0f}</text>')
        y += _BAR
    y += 12
print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 680 {y}" width="680"><style>{_STYLE}</style>')
print(f'<rect class="paper" width="680" height="{y}" rx="6"/>')
print('<text x="10" y="22">Messages a second, stored and then released. Each race has its own scale.</text>')
print(*parts, "</svg>", sep="\n")
