//! The headline table and its chart, written into `docs/`.

use oblique_testkit::{Site, output, project};

use crate::Scorecard;

#[derive(Default)]
pub(crate) struct Table(Vec<Row>);

struct Row {
    work: String,
    unit: &'static str,
    ours: f64,
    peer: &'static str,
    theirs: f64,
    goal: f64,
}

impl Table {
    /// The goal is for the peer's cost over ours.
    pub(crate) fn row(
        &mut self,
        card: &mut Scorecard,
        work: &str,
        unit: &'static str,
        ours: f64,
        (peer, theirs): (&'static str, f64),
        goal: f64,
    ) {
        card.check(
            theirs / ours >= goal,
            format_args!(
                "{work}: {ours:.1} {unit}, {peer} {theirs:.1}: {:.2} times (at least {goal:.2})",
                theirs / ours
            ),
        );
        self.0.push(Row { work: work.to_owned(), unit, ours, peer, theirs, goal });
    }

    pub(crate) fn publish(&self, site: &Site) {
        let mut text = "| Work | Oblique | Peer | Its cost | Its cost over ours | Goal |\n|---|---|---|---|---|---|\n".to_owned();
        for Row { work, unit, ours, peer, theirs, goal } in &self.0 {
            let verdict = if theirs / ours >= *goal { "" } else { ", **missed**" };
            text += &format!(
                "| {work} | {ours:.1} {unit} | {peer} | {theirs:.1} {unit} | {:.2} | {goal:.2}{verdict} |\n",
                theirs / ours
            );
        }
        let version = |line: &str| {
            let (_, out, error) = output(&mut site.command(line));
            (out + &error)
                .split([' ', '\n', '-'])
                .find(|word| word.starts_with(|c: char| c.is_ascii_digit()))
                .unwrap()
                .to_owned()
        };
        let versions = [
            ("dnsdist", "dnsdist --version"),
            ("Unbound", "unbound -V"),
            ("HAProxy", "haproxy -v"),
            ("doh-proxy", "doh-proxy --version"),
        ];
        let processors = std::fs::read_to_string("/proc/cpuinfo").unwrap();
        let model = processors
            .lines()
            .find_map(|line| line.strip_prefix("model name")?.split_once(": "))
            .map_or("unnamed", |(_, model)| model);
        text += &format!(
            "\nProcessor: {model}. Peers: {}.\n",
            versions.map(|(name, line)| format!("{name} {}", version(line))).join(", ")
        );

        let page = project().join("docs/benchmarks.md");
        let old = std::fs::read_to_string(&page).unwrap();
        let parts: Vec<_> = old.splitn(3, MARK).collect();
        std::fs::write(page, [parts[0], &format!("\n{text}"), parts[2]].join(MARK)).unwrap();
        std::fs::write(project().join("docs/benchmarks.svg"), self.chart()).unwrap();
    }

    /// Each pair of bars is scaled to its longer one.
    fn chart(&self) -> String {
        let rows: Vec<_> = self.0.iter().filter(|row| !row.peer.contains("X25519")).collect();
        let mut svg = format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"760\" height=\"{}\" font-family=\"sans-serif\" font-size=\"12\" fill=\"#222\">\n\
             <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n\
             <text x=\"12\" y=\"24\" font-size=\"15\" font-weight=\"bold\">CPU and memory on one core: shorter is better</text>\n",
            48 + 40 * rows.len()
        );
        for (row, top) in rows.into_iter().zip((42..).step_by(40)) {
            svg += &format!(
                "<text x=\"222\" y=\"{}\" text-anchor=\"end\">{}</text>\n",
                top + 19,
                row.work
            );
            for (y, name, cost, colour) in
                [(top, "Oblique", row.ours, "#0072b2"), (top + 16, row.peer, row.theirs, "#b8b8b8")]
            {
                let width = 380.0 * cost / row.ours.max(row.theirs);
                svg += &format!(
                    "<rect x=\"232\" y=\"{y}\" width=\"{width:.0}\" height=\"14\" fill=\"{colour}\"/><text x=\"{:.0}\" y=\"{}\">{name} {cost:.1} {}</text>\n",
                    238.0 + width,
                    y + 11,
                    row.unit
                );
            }
        }
        svg + "</svg>\n"
    }
}

const MARK: &str = "<!-- just bench serving -->\n";
