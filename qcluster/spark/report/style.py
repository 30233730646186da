"""The report's style sheet. It is a module so that it travels wherever the package's code does."""

from typing import Final

STYLE: Final = """
:root {
  color-scheme: light dark;
  --page: light-dark(#fff, #15181d); --card: light-dark(#f4f6f8, #1f242b); --rule: light-dark(#dde2e7, #333a44);
  --ink: light-dark(#1b2229, #e6e9ed); --faint: light-dark(#5b6670, #9aa5b1);
  --good: light-dark(#17703c, #5fcf8c); --warn: light-dark(#946000, #f0b84d); --bad: light-dark(#c02626, #ff8080);
  --blue: light-dark(#1f6fc5, #62a8f5); --orange: light-dark(#d9730d, #f5a14b); --teal: light-dark(#0f8f82, #4fd1c1);
}
body { margin: 0 auto; padding: 24px 20px 48px; max-width: 960px; background: var(--page); color: var(--ink);
  font: 15px/1.5 system-ui, sans-serif; }
h1 { margin: 0; font-size: 26px; line-height: 1.25; }
h2 { margin: 36px 0 0; font-size: 18px; }
h3 { margin: 16px 0 4px; font-size: 15px; overflow-wrap: anywhere; }
p { margin: 4px 0 12px; color: var(--faint); }
.good { color: var(--good); } .warn { color: var(--warn); } .bad { color: var(--bad); }
.cards { display: grid; grid-template-columns: repeat(auto-fill, minmax(140px, 1fr)); gap: 10px; margin-top: 18px; }
.cards div { padding: 10px 14px; border-radius: 8px; background: var(--card); }
.cards b { display: block; font-size: 24px; font-variant-numeric: tabular-nums; }
.cards small { display: block; color: var(--faint); line-height: 1.3; }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(280px, 1fr)); gap: 0 32px; }
.scroll { overflow-x: auto; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 5px 10px; border-bottom: 1px solid var(--rule); text-align: left; }
td { min-width: 4em; max-width: 24em; overflow-wrap: anywhere; }
th { color: var(--faint); font-size: 13px; font-weight: 600; }
.clip { display: block; max-width: 20em; overflow: hidden; white-space: nowrap; text-overflow: ellipsis; }
.number { text-align: right; white-space: nowrap; }
.meter { display: block; padding: 0 6px; border-radius: 3px; min-width: 5em;
  background: linear-gradient(to right, color-mix(in srgb, var(--blue) 35%, transparent) var(--part), var(--card) 0); }
.heat { display: block; padding: 4px 8px; border-radius: 3px;
  background: color-mix(in srgb, var(--blue) calc(var(--part) * 0.45), transparent); }
figure { margin: 0 0 12px; }
svg { display: block; width: 100%; min-width: 640px; font-size: 12px; fill: var(--faint); }
.grid { stroke: var(--rule); }
.line { fill: none; stroke: currentColor; stroke-width: 1.8; stroke-linejoin: round; stroke-linecap: round; }
.series0 { color: var(--blue); } .series1 { color: var(--orange); } .series2 { color: var(--teal); }
.band { fill: var(--bad); opacity: 0.1; }
line.onset { stroke: var(--bad); stroke-dasharray: 3 3; }
text.onset { fill: var(--bad); }
.key { margin-right: 18px; font-size: 13px; white-space: nowrap; }
.key::before { content: ""; display: inline-block; width: 16px; height: 3px; margin-right: 6px; vertical-align: middle;
  background: currentColor; }
.key.fault { color: var(--bad); } .key.fault::before { height: 12px; opacity: 0.2; }
"""
