//! What limits scaling: the locks and the counters that a daemon's workers share.
//!
//! Two cores cannot show how forty would fare. So a daemon with four workers runs under the Valgrind
//! tool in `atomics.c`, which logs each atomic write, in our code and in the libraries alike.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::process::Command;

use oblique_testkit::{Site, project, sleep_ms, stdout};

use crate::Scorecard;
use crate::load::Load;
use crate::valgrind::Watched;

pub(crate) fn run(card: &mut Scorecard) {
    let site = Site::default();
    build_tool(&site);
    let watched = Watched::start(&site, WORKERS, |daemon| {
        let mut command = Command::new(site.path("atomics"));
        command.env("VALGRIND_LAUNCHER", "valgrind");
        // Valgrind would otherwise load the allocator that belongs to its default tool.
        command.args(["--tool=none", "-q", "--fair-sched=yes"]);
        command.arg(format!("--log-file={}", daemon.config.with_extension("atomics").display()));
        command
    });
    println!(
        "        | Work | Atomic writes | Shared | Locks taken | Shared | Under shared locks \
         | Busiest cache line | Projection for {CORES} cores |"
    );
    watched.each_work(&site, |title, daemon, load| {
        let log = daemon.config.with_extension("atomics");
        let length = || log.metadata().unwrap().len();
        let load = Load::Oblique(format!("{load} -q 128"));
        let ((start, end), queries) = load.watch(&site, |milliseconds| {
            let start = length();
            sleep_ms(milliseconds);
            (start, length())
        });
        Tally::read(&log, start, end).report(card, title, queries);
    });
}

fn build_tool(site: &Site) {
    let flags = stdout(&mut site.command("pkg-config --cflags --libs valgrind"));
    let address = stdout(&mut site.command("pkg-config --variable valt_load_address valgrind"));
    stdout(&mut site.command(&format!(
        "cc -O2 -DVGA_amd64 -DVGO_linux -DVGP_amd64_linux -fno-stack-protector -fno-builtin -static \
         -nostdlib -u _start -Wl,-Ttext-segment={address} -o atomics '{}' {flags}",
        project().join("benches/peers/atomics.c").display()
    )));
}

/// What the workers did in one stretch of the log.
#[derive(Default)]
struct Tally {
    words: HashMap<u64, Word>,
    /// Each thread's first and last count of instructions.
    instructions: HashMap<u64, (u64, u64)>,
}

#[derive(Default)]
struct Word {
    writers: HashSet<u64>,
    writes: u64,
    /// How often it was taken as a mutex, and for how many instructions in all.
    locks: u64,
    held: u64,
    /// The thread that holds it, and since which instruction.
    holder: Option<(u64, u64)>,
}

impl Tally {
    fn read(log: &Path, start: u64, end: u64) -> Self {
        let for_each_write = |take: &mut dyn FnMut([u64; 3], &str)| {
            let mut file = File::open(log).unwrap();
            file.seek(SeekFrom::Start(start)).unwrap();
            for line in BufReader::new(file.take(end - start)).lines().skip(1) {
                let line = line.unwrap();
                let fields: Vec<_> = line.split(' ').collect();
                let [thread, now, address, kind, _] = fields[..] else { continue };
                take([thread, now, address].map(|text| text.parse().unwrap()), kind);
            }
        };
        // The workers are the busiest threads. Others wake now and then for a chore.
        let mut writes = HashMap::<u64, u64>::new();
        for_each_write(&mut |[thread, ..], _| *writes.entry(thread).or_default() += 1);
        let mut workers: Vec<_> =
            writes.keys().copied().filter(|thread| *thread != MAIN_THREAD).collect();
        workers.sort_by_key(|thread| std::cmp::Reverse(writes[thread]));
        workers.truncate(WORKERS);

        let mut tally = Self::default();
        for_each_write(&mut |[thread, now, address], kind| {
            if workers.contains(&thread) {
                tally.add(thread, now, address, kind);
            }
        });
        assert_eq!(tally.instructions.len(), WORKERS);
        tally
    }

    fn add(&mut self, thread: u64, now: u64, address: u64, kind: &str) {
        self.instructions.entry(thread).or_insert((now, now)).1 = now;
        let word = self.words.entry(address).or_default();
        word.writers.insert(thread);
        word.writes += 1;
        if kind == "L" {
            word.locks += 1;
            word.holder = Some((thread, now));
        } else if let Some((_, since)) = word.holder.take_if(|held| kind == "Z" && held.0 == thread)
        {
            word.held += now - since;
        }
    }

    /// A word is shared if every worker has written it. A request that one worker hands to another
    /// is not, since no third can be kept waiting for it.
    fn report(&self, card: &mut Scorecard, title: &str, queries: f64) {
        let total: u64 = self.instructions.values().map(|(first, last)| last - first).sum();
        let shared = || self.words.iter().filter(|(_, word)| word.writers.len() == WORKERS);
        let each = |figure: fn(&Word) -> u64| {
            let sums: [u64; 2] = [
                self.words.values().map(figure).sum(),
                shared().map(|(_, word)| figure(word)).sum(),
            ];
            sums.map(|sum| sum as f64 / queries)
        };
        let [writes, shared_writes] = each(|word| word.writes);
        let [locks, shared_locks] = each(|word| word.locks);
        let locked = 100.0 * shared().map(|(_, word)| word.held).sum::<u64>() as f64 / total as f64;

        let mut lines = HashMap::<u64, u64>::new();
        for (address, word) in shared() {
            *lines.entry(address / 64).or_default() += word.held + word.writes * TRANSFER;
        }
        let busiest = lines.into_values().max().unwrap_or(0) as f64 / total as f64;
        let projection = (1.0 / busiest).min(CORES);
        card.check(
            locked < 1.0,
            format_args!(
                "| {title} | {writes:.0} | {shared_writes:.1} | {locks:.0} | {shared_locks:.1} \
                 | {locked:.2}% | {:.2}% | {projection:.0} | (under 1% locked)",
                100.0 * busiest
            ),
        );
    }
}

const WORKERS: usize = 4;
const CORES: f64 = 40.0;
const MAIN_THREAD: u64 = 1;
/// The projection takes a cache line's move between cores to last as long as so many instructions.
const TRANSFER: u64 = 200;
