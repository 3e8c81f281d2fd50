//! CP-ABE at 50 attributes, beside CIRCL. Labels are hashed to the curve on first use, so that
//! is timed apart.

use std::time::Instant;

use oblique_abe::{Attributes, Policy, setup, system_random};
use oblique_testkit::{Site, peers};

use crate::{Scorecard, after, median, on_other_core};

pub(crate) fn run(card: &mut Scorecard) {
    let (report, _) =
        on_other_core(&Site::default(), &format!("'{}' bench", peers::abe_oracle().display()));
    let row = report.lines().find(|row| row.starts_with("50 attributes")).unwrap();

    let (public, master) = setup(&mut system_random).unwrap();
    let attributes: Attributes =
        (0..50).map(|index| (format!("k{index}"), format!("v{index}"))).collect();
    let terms: Vec<_> =
        attributes.iter().map(|(label, value)| format!("{label}:{value}")).collect();
    let policy: Policy = terms.join(" and ").parse().unwrap();
    let issue = || master.issue(&attributes, &mut system_random).unwrap();
    let encrypt = || public.encrypt(&policy, &[0; 32], &mut system_random).unwrap();
    let started = Instant::now();
    let key = issue();
    println!(
        "        first keygen, which hashes 50 new labels: {:.1} ms",
        started.elapsed().as_secs_f64() * 1e3
    );
    let (unseen, started) = (terms.join("_ and new_").parse().unwrap(), Instant::now());
    public.encrypt(&unseen, &[0; 32], &mut system_random).unwrap();
    println!(
        "        first encryption under new labels: {:.1} ms",
        started.elapsed().as_secs_f64() * 1e3
    );
    let ciphertext = encrypt();
    let operations: [(&str, f64, &dyn Fn()); 3] = [
        ("keygen", 5.0, &|| drop(issue())),
        ("encrypt", 3.0, &|| drop(encrypt())),
        ("decrypt", 3.0, &|| drop(key.decrypt(&ciphertext).unwrap())),
    ];
    for (name, least, operation) in operations {
        let time = |_| {
            let started = Instant::now();
            operation();
            started.elapsed().as_secs_f64() * 1e3
        };
        let (ours, theirs) = (median((0..9).map(time).collect()), after(row, name));
        card.check(
            theirs >= least * ours,
            format_args!(
                "{name}: {ours:.1} ms, CIRCL {theirs:.1}: {:.1} times as fast (at least {least})",
                theirs / ours
            ),
        );
    }
}
