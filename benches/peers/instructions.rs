//! The instructions that each kind of query takes, which do not drift with the machine's speed.

use std::process::Command;

use oblique_testkit::{Daemon, Site, project, stdout};

use crate::load::cost;
use crate::valgrind::Watched;
use crate::{Scorecard, after};

pub(crate) fn run(_: &mut Scorecard) {
    let site = Site::default();
    let watched = Watched::start(&site, 1, |daemon| {
        let mut command = Command::new("valgrind");
        command.args(["--tool=callgrind", "-q"]);
        command.arg(format!("--callgrind-out-file={}.counts", daemon.config.display()));
        command
    });
    let folder = project().join(".build/callgrind");
    std::fs::create_dir_all(&folder).unwrap();
    println!("        | Work | Instructions |");
    watched.each_work(&site, |title, daemon, load| {
        let [short, long] = [FEW, FEW + MORE].map(|queries| {
            stdout(&mut site.command(&format!("callgrind_control --zero {}", daemon.pid())));
            cost(&site, daemon, &format!("{load} -q 32 --queries {queries}"));
            take_profile(&site, daemon)
        });
        // Both runs have paid for the same handshakes.
        let each = (after(&long, "\nsummary:") - after(&short, "\nsummary:")) / f64::from(MORE);
        println!("        | {title} | {each:.0} |");
        let name = title.to_lowercase().replace(' ', "-").replace('/', "");
        std::fs::write(folder.join(name), long).unwrap();
    });
    println!("        `callgrind_annotate` reads the profiles in {}", folder.display());
}

/// Returns what callgrind has counted since it was last set to zero.
fn take_profile(site: &Site, daemon: &Daemon) -> String {
    stdout(&mut site.command(&format!("callgrind_control --dump {}", daemon.pid())));
    let start = format!("{}.counts.", daemon.config.display());
    let mut files = site.folder().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let file = files.find(|file| file.to_string_lossy().starts_with(&start)).unwrap();
    let profile = std::fs::read_to_string(&file).unwrap();
    std::fs::remove_file(file).unwrap();
    profile
}

const FEW: u32 = 500;
const MORE: u32 = 5000;
