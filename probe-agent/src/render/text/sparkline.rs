//! The gaps between content frames, each coloured by what made it long.

use probe_core::model::{Cause, Finding, human_ms};
use probe_core::timing::{Gap, gaps};

use super::layout::{LABEL_WIDTH, field, width};
use super::style::{self, DIM};

/// Letters under the bars repeat the colours, for output that has none.
pub fn render(finding: &Finding) -> String {
    let gaps = gaps(finding);
    let longest = |gaps: &[Gap]| gaps.iter().copied().max_by(|a, b| a.ms.total_cmp(&b.ms));
    let Some(top) = longest(&gaps).filter(|_| gaps.len() > 1) else { return String::new() };
    let cells: Vec<Gap> =
        gaps.chunks(gaps.len().div_ceil(width() - LABEL_WIDTH - 4)).filter_map(longest).collect();
    let usual = probe_core::stats::median(gaps.iter().map(|gap| gap.ms)).unwrap_or(0.0);
    // An even stream draws as a low line, not as a wall.
    let full = top.ms.max(4.0 * usual).max(LEAST_FULL_MS);

    let draw = |glyph: &dyn Fn(&Gap) -> char| -> String {
        let runs = cells.chunk_by(|a, b| a.cause == b.cause);
        runs.map(|run| style::of_cause(run[0].cause).on(run.iter().map(glyph).collect::<String>())).collect()
    };
    let mut text = field("gaps", &draw(&|gap| BARS[((gap.ms / full * 7.0).round() as usize).min(7)]));
    let mut legend = vec![DIM.on(format!("median {}, longest {}", human_ms(usual), human_ms(top.ms)))];
    if cells.iter().any(|gap| gap.cause != Cause::None) {
        text += &format!("{:indent$}{}\n", "", draw(&|gap| letter(gap.cause)), indent = LABEL_WIDTH + 3);
        let causes = [Cause::Network, Cause::Buffer, Cause::Generation, Cause::Unknown].into_iter();
        let seen = causes.filter(|cause| cells.iter().any(|gap| gap.cause == *cause));
        legend.extend(seen.map(|cause| style::of_cause(cause).on(format!("{} = {cause}", letter(cause)))));
    }
    text + &field("", &legend.join("  "))
}

fn letter(cause: Cause) -> char {
    match cause {
        Cause::Network => 'n',
        Cause::Buffer => 'b',
        Cause::Generation => 'g',
        Cause::Unknown => '?',
        Cause::None => ' ',
    }
}

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const LEAST_FULL_MS: f64 = 20.0;
