//! The headline table and its chart, which are written into `docs/`.

use std::fmt::Write;

use oblique_testkit::{Site, output, project};

use crate::Scorecard;

pub(crate) struct Table<'a> {
    card: &'a mut Scorecard,
    rows: Vec<Row>,
}

#[derive(Clone)]
pub(crate) struct Row {
    work: String,
    generator: &'static str,
    unit: &'static str,
    ours: f64,
    peer: &'static str,
    theirs: f64,
}

#[derive(Clone, Copy)]
pub(crate) enum Goal {
    None,
    /// The peer costs at least so many times ours.
    Cheaper(f64),
    /// Ours costs at most so many times the yardstick.
    Within(f64),
    /// Ours costs at most so much, in the row's unit.
    AtMost(f64),
}

impl<'a> Table<'a> {
    pub(crate) fn new(card: &'a mut Scorecard) -> Self {
        Self { card, rows: Vec::new() }
    }

    pub(crate) fn add(&mut self, row: Row, goal: Goal) {
        self.card
            .check(goal.is_met(&row), format_args!("{} {}", row.markdown(), goal.describe(&row)));
        self.rows.push(row);
    }

    pub(crate) fn publish(&self, site: &Site) {
        let mut text = String::from("\n");
        for (has_peer, heading) in [
            (true, "Peer | Its cost | Its cost over ours"),
            (false, "Yardstick | Its cost | Ours over it"),
        ] {
            text += &format!("| Work | Generator | Oblique | {heading} |\n|{}\n", "---|".repeat(6));
            for row in self.rows.iter().filter(|row| row.has_peer() == has_peer) {
                text += &(row.markdown() + "\n");
            }
            text += "\n";
        }
        text += &format!("Processor: {}. Peers: {}.\n", processor(), versions(site));

        let page = project().join("docs/benchmarks.md");
        let old = std::fs::read_to_string(&page).unwrap();
        let parts: Vec<_> = old.splitn(3, MARK).collect();
        std::fs::write(page, [parts[0], &text, parts[2]].join(MARK)).unwrap();
        std::fs::write(project().join("docs/benchmarks.svg"), self.chart().unwrap()).unwrap();
    }

    /// Each pair of bars is scaled to its longer one.
    fn chart(&self) -> Result<String, std::fmt::Error> {
        let rows: Vec<_> = self.rows.iter().filter(|row| row.has_peer()).collect();
        let height = 48 + 40 * rows.len();
        let mut svg = format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="820" height="{height}" font-family="sans-serif" font-size="12" fill="#222">
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="24" font-size="15" font-weight="bold">CPU and memory: shorter is better</text>
"##
        );
        for (row, top) in rows.into_iter().zip((42..).step_by(40)) {
            writeln!(
                svg,
                r#"<text x="222" y="{}" text-anchor="end">{}</text>"#,
                top + 19,
                row.work
            )?;
            let bars = [
                (top, "Oblique", row.ours, "#0072b2"),
                (top + 16, row.peer, row.theirs, "#b8b8b8"),
            ];
            for (y, name, cost, colour) in bars {
                let width = 380.0 * cost / row.ours.max(row.theirs);
                writeln!(
                    svg,
                    r#"<rect x="232" y="{y}" width="{width:.0}" height="14" fill="{colour}"/>"#
                )?;
                let label = format!("{name} {}", row.amount(cost));
                writeln!(svg, r#"<text x="{:.0}" y="{}">{label}</text>"#, 238.0 + width, y + 11)?;
            }
        }
        Ok(svg + "</svg>\n")
    }
}

impl Row {
    pub(crate) fn new(
        work: &str,
        generator: &'static str,
        unit: &'static str,
        ours: f64,
        peer: &'static str,
        theirs: f64,
    ) -> Self {
        Self { work: work.to_owned(), generator, unit, ours, peer, theirs }
    }

    /// Returns the peer's cost over ours.
    pub(crate) fn ratio(&self) -> f64 {
        self.theirs / self.ours
    }

    fn has_peer(&self) -> bool {
        !["one X25519", "our DoT", "our ODoH"].contains(&self.peer)
    }

    fn amount(&self, value: f64) -> String {
        let decimals = usize::from(value < 100.0);
        format!("{value:.decimals$} {}", self.unit)
    }

    fn markdown(&self) -> String {
        let Self { work, generator, peer, .. } = self;
        let [ours, theirs] = [self.ours, self.theirs].map(|value| self.amount(value));
        let ratio = if self.has_peer() { self.ratio() } else { 1.0 / self.ratio() };
        format!("| {work} | {generator} | {ours} | {peer} | {theirs} | {ratio:.2} |")
    }
}

impl Goal {
    fn describe(self, row: &Row) -> String {
        match self {
            Self::None => String::new(),
            Self::Cheaper(times) => format!("({times} or more)"),
            Self::Within(times) => format!("({times} or less)"),
            Self::AtMost(most) => format!("({most} {} or less)", row.unit),
        }
    }

    fn is_met(self, row: &Row) -> bool {
        match self {
            Self::None => true,
            Self::Cheaper(times) => row.ratio() >= times,
            Self::Within(times) => row.ours <= times * row.theirs,
            Self::AtMost(most) => row.ours <= most,
        }
    }
}

fn processor() -> String {
    let processors = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    let model =
        processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    model.map_or("unnamed", |(_, model)| model).to_owned()
}

fn versions(site: &Site) -> String {
    let commands = [
        ("dnsdist", "dnsdist --version"),
        ("Unbound", "unbound -V"),
        ("HAProxy", "haproxy -v"),
        ("doh-proxy", "doh-proxy --version"),
        ("dnsperf", "dnsperf -H"),
        ("h2load", "h2load --version"),
    ];
    let version = |(name, line)| {
        let (_, stdout, stderr) = output(&mut site.command(line));
        let printed = stdout + &stderr;
        let mut words = printed.split([' ', '\n', '-', '/']);
        let number = words.find(|word| word.starts_with(|c: char| c.is_ascii_digit()));
        format!("{name} {}", number.unwrap())
    };
    commands.map(version).join(", ")
}

const MARK: &str = "<!-- just bench serving -->\n";
