#pragma once

namespace gradloom::report {

constexpr const char* kPlanStyle = R"css(
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --text: #1b2230; --dim: #626c7d; --line: #e2e5ea;
  --bad: #c0342b; }
@media (prefers-color-scheme: dark) {
  :root { --page: #101318; --card: #191d25; --text: #e4e8ef; --dim: #97a1b2; --line: #2b313c; --bad: #ff8279; }
}
.saved, .arena, .work, .step { --c: #3b74d9; }
.forward { --c: #82b8f2; }
.loss { --c: #d9558f; }
.recompute, .weight { --c: #9a72dd; }
.backward { --c: #ee9434; }
.communicate, .transfer { --c: #d6c02f; }
.optimize, .optimizer, .update { --c: #2fa883; }
.schedule { --c: #9bcf6a; }
.scratch, .weights { --c: #98a1b0; }
* { box-sizing: border-box; }
body { margin: 0 auto; padding: 32px 20px; max-width: 1120px; background: var(--page); color: var(--text);
  font: 14px/1.5 system-ui, Inter, sans-serif; font-variant-numeric: tabular-nums; }
h1 { margin: 0 0 20px; font-size: 26px; line-height: 1.25; overflow-wrap: anywhere; }
h1 small { display: block; color: var(--dim); font-size: 14px; font-weight: 400; }
h2 { margin: 0; font-size: 17px; }
h2 + p { margin: 2px 0 14px; color: var(--dim); }
section, .cards > div { margin-bottom: 16px; padding: 18px 20px; background: var(--card);
  border: 1px solid var(--line); border-radius: 10px; }
section { overflow-x: auto; }
.cards { display: grid; grid-template-columns: repeat(auto-fit, minmax(160px, 1fr)); gap: 0 16px; color: var(--dim); }
.cards b { display: block; color: var(--text); font-size: clamp(17px, 3vw, 24px); font-weight: 600; }
.blocked { border-color: var(--bad); overflow-wrap: anywhere; }
.blocked h2 { color: var(--bad); }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 2px 20px; margin: 16px 0 0; }
dt { color: var(--dim); }
dd { margin: 0; }
.stack { display: flex; gap: 2px; height: 22px; overflow: hidden; border-radius: 5px; }
.stack div { background: var(--c); }
.legend { display: flex; flex-wrap: wrap; gap: 2px 18px; margin: 10px 0 0; padding: 0; list-style: none;
  color: var(--dim); }
.legend b { color: var(--text); font-weight: 500; }
.legend [class]::before, .role::before { content: ""; display: inline-block; width: 10px; height: 10px;
  margin-right: 6px; border-radius: 3px; background: var(--c); }
.chart { position: relative; height: 280px; margin: 42px 0 14px 72px; }
.ticks, .chart svg, .columns { position: absolute; inset: 0; width: 100%; height: 100%; }
.ticks { display: flex; flex-direction: column; justify-content: space-between; }
.ticks div { height: 1px; background: var(--line); }
.ticks span { position: absolute; right: calc(100% + 8px); margin-top: -9px; white-space: nowrap; }
.ticks, .axis { color: var(--dim); font-size: 12px; }
.chart path { fill: var(--c); }
.columns { display: flex; height: calc(100% + 12px); }
.columns div { flex: 1; border-bottom: 7px solid var(--c); }
.columns div:hover { background: #8886; }
.columns span, .peak { position: absolute; inset: -34px 0 auto; overflow: hidden; white-space: nowrap;
  text-overflow: ellipsis; pointer-events: none; }
.columns div:not(:hover) span, .columns:hover + .peak { display: none; }
.axis { display: flex; justify-content: space-between; margin-left: 72px; }
.lane { position: relative; height: 30px; margin: 0 0 8px 72px; border-radius: 4px; background: var(--page); }
.lane > span { position: absolute; right: calc(100% + 8px); color: var(--dim); line-height: 30px; white-space: nowrap; }
.lane div { position: absolute; height: 100%; overflow: hidden; border-radius: 3px; background: var(--c); color: #101318;
  box-shadow: inset -1px 0 var(--card); font-size: 12px; line-height: 30px; text-align: center; }
.lane .transfer { top: 100%; height: 4px; min-width: 2px; box-shadow: none; }
table { width: 100%; border-collapse: collapse; }
th { color: var(--dim); font-size: 12px; font-weight: 500; text-align: left; }
th, td { padding: 5px 16px 5px 0; border-bottom: 1px solid var(--line); white-space: nowrap; }
th:last-child, td:last-child { padding-right: 0; }
tbody tr:last-child td { border-bottom: 0; }
td.name { min-width: 140px; white-space: normal; overflow-wrap: anywhere; unicode-bidi: isolate; }
td.name:first-child { font: 13px ui-monospace, monospace; }
.number { text-align: right; }
.frozen { color: var(--dim); }
.track { width: 100%; min-width: 120px; height: 8px; border-radius: 4px; background: var(--line); }
.track div { min-width: 2px; height: 100%; border-radius: 4px; background: var(--c); }
summary { margin: 10px 0 4px; color: var(--dim); cursor: pointer; }
)css";

}  // namespace gradloom::report
