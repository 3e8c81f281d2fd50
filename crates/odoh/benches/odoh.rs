//! A target's work for one query, beside one bare X25519 agreement and beside odoh-rs.

use std::hint::black_box;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use aws_lc_rs::agreement::{self, UnparsedPublicKey, X25519};
use criterion::Criterion;
use oblique_odoh::{PrivateKey, Protocol, Suite};
use odoh_rs::{ObliviousDoHKeyPair, ObliviousDoHMessagePlaintext, compose, parse};

const SEED: [u8; 32] = [1; 32];
const QUERY: [u8; 40] = [2; 40];
const ANSWER: [u8; 100] = [3; 100];
const MAX_AGREEMENTS: f64 = 1.3;
const MIN_SPEED_UP: f64 = 2.5;

fn main() -> ExitCode {
    let private = agreement::PrivateKey::generate(&X25519).unwrap();
    let peer = private.compute_public_key().unwrap();
    let agree = || {
        let peer = UnparsedPublicKey::new(&X25519, black_box(peer.as_ref()));
        black_box(agreement::agree(&private, peer, (), |secret| Ok(secret[0])).unwrap());
    };

    let key = PrivateKey::derive(Protocol::Odoh, Suite::MANDATORY, &SEED).unwrap();
    let (sealed, _) = key.public().seal(&QUERY).unwrap();
    let ours = || answer(&key, &sealed);
    let seal = || drop(black_box(key.public().seal(&QUERY).unwrap()));

    let pair = ObliviousDoHKeyPair::from_parameters(0x20, 1, 1, &SEED);
    let theirs = || {
        let query = parse(&mut black_box(&sealed[..])).unwrap();
        let (query, secret) = odoh_rs::decrypt_query(&query, &pair).unwrap();
        let answer = ObliviousDoHMessagePlaintext::new(ANSWER, 468 - ANSWER.len());
        let answer = odoh_rs::encrypt_response(&query, &answer, secret, rand::random()).unwrap();
        black_box(compose(&answer).unwrap());
    };

    let hybrid_key = PrivateKey::derive(Protocol::Odoh, Suite::POST_QUANTUM, &SEED).unwrap();
    let (hybrid_sealed, _) = hybrid_key.public().seal(&QUERY).unwrap();
    let hybrid = || answer(&hybrid_key, &hybrid_sealed);

    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .nresamples(2_000)
        .configure_from_args();
    criterion
        .bench_function("aws-lc X25519 agreement", |b| b.iter(agree))
        .bench_function("open and answer", |b| b.iter(ours))
        .bench_function("open and answer, odoh-rs", |b| b.iter(theirs))
        .bench_function("open and answer, X-Wing", |b| b.iter(hybrid))
        .bench_function("seal a query", |b| b.iter(seal));

    let agreements = median_ratio(ours, agree);
    let speed_up = median_ratio(theirs, ours);
    println!("open and answer: {agreements:.2} X25519 agreements (at most {MAX_AGREEMENTS})");
    println!("open and answer: {speed_up:.2} times as fast as odoh-rs (at least {MIN_SPEED_UP})");
    ExitCode::from(u8::from(agreements > MAX_AGREEMENTS || speed_up < MIN_SPEED_UP))
}

fn answer(key: &PrivateKey, sealed: &[u8]) {
    let sealer = key.open(black_box(sealed)).unwrap();
    let query = sealer.query().unwrap().to_vec();
    black_box((query, sealer.seal(&ANSWER).unwrap()));
}

/// Times the two in short alternating bursts, so that a noisy machine slows both alike.
fn median_ratio(numerator: impl Fn(), denominator: impl Fn()) -> f64 {
    let time = |work: &dyn Fn()| {
        let start = Instant::now();
        for _ in 0..20 {
            work();
        }
        start.elapsed().as_secs_f64()
    };
    let mut ratios: Vec<f64> = (0..301).map(|_| time(&numerator) / time(&denominator)).collect();
    ratios.sort_by(f64::total_cmp);
    ratios[ratios.len() / 2]
}
