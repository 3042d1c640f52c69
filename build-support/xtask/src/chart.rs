//! Draws the peer benchmark's ratios as bars on a logarithmic axis.

use std::{collections::BTreeMap, fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// Where a ratio of 1 lies, and the length of a doubling, in pixels.
const LEVEL: f64 = 260.0;
const DOUBLING: f64 = 70.0;
const LINE_HEIGHT: usize = 18;

/// Prints the chart as SVG. A row of a later report replaces that of an earlier one.
pub(crate) fn run(reports: &[PathBuf]) -> Result<()> {
    let mut ratios = BTreeMap::new();
    for path in reports {
        let read = || ratios_of(&fs::read_to_string(path)?);
        ratios.extend(read().with_context(|| {
            format!("cannot use {}; give a ratios.json of benches/peers", path.display())
        })?);
    }
    print!("{}", draw(ratios.into_iter().collect()));
    Ok(())
}

fn ratios_of(report: &str) -> Result<BTreeMap<String, f64>> {
    let mut report: BTreeMap<String, Value> = serde_json::from_str(report)?;
    let ratios: BTreeMap<String, f64> =
        serde_json::from_value(report.remove("ratios").context("it has no ratios")?)?;
    ensure!(ratios.values().all(|&ratio| ratio > 0.0), "a ratio is not positive");
    Ok(ratios)
}

fn draw(mut rows: Vec<(String, f64)>) -> String {
    rows.sort_by(|a, b| b.1.total_cmp(&a.1));
    let height = (rows.len() + 2) * LINE_HEIGHT;
    let bars: String =
        rows.iter().zip(2..).map(|((name, ratio), line)| bar(name, *ratio, line)).collect();
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
<text x="8" y="16">The other side's time over cutwater's, on a logarithmic axis. Right of the line is faster.</text>
{bars}<path d="M{LEVEL} 22V{height}" stroke="#333"/>
</svg>
"##
    )
}

fn bar(name: &str, ratio: f64, line: usize) -> String {
    let name = name.replace('&', "&amp;").replace('<', "&lt;");
    let end = LEVEL + DOUBLING * ratio.log2();
    let colour = if ratio < 1.0 { "#d9822b" } else { "#2b6cb0" };
    let baseline = line * LINE_HEIGHT;
    let (middle, label) = (baseline - 4, end.max(LEVEL) + 6.0);
    format!(
        r#"<text x="8" y="{baseline}">{name}</text><path d="M{LEVEL} {middle}H{end:.1}" stroke="{colour}" stroke-width="12"/><text x="{label:.1}" y="{baseline}">{ratio:.2}</text>
"#
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_are_logarithmic_and_the_longest_comes_first() {
        let ratios = ratios_of(r#"{"ratios": {"a<b": 0.5, "fast": 4}}"#).unwrap();
        let chart = draw(ratios.into_iter().collect());
        assert!(chart.contains(r#">fast</text><path d="M260 32H400.0""#), "{chart}");
        assert!(chart.contains(r#">a&lt;b</text><path d="M260 50H190.0""#), "{chart}");
    }

    #[test]
    fn what_is_no_report_is_refused() {
        for text in ["[]", "{}", r#"{"ratios": {"a": 0}}"#] {
            assert!(ratios_of(text).is_err(), "{text}");
        }
    }
}
