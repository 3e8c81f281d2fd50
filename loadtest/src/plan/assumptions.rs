//! What a plan rests on, and what may make it wrong, in words.

use super::demand::{MeasuredKind, Planner};
use super::scenario::Scenario;
use crate::format::{GIB, KIB, compact, counted, grouped, percent};
use crate::results::{Assumption, Ceiling, Costs, Demand, LimitedBy};
use crate::workload::ClientProfile;

pub(super) fn list(planner: &Planner<'_>, chosen: &Demand) -> Vec<Assumption> {
    let scenario = planner.scenario;
    let mut list = Vec::new();
    let mut assume = |what: &str, value: String| {
        let assumption = Assumption { what: what.to_owned(), value };
        // Several kinds of client may share a transport, and so its costs.
        if !list.contains(&assumption) {
            list.push(assumption);
        }
    };
    for people in &scenario.populations {
        let rate = compact(people.rate);
        assume(
            "Subscribers",
            format!("{}, at {rate} queries a second each", counted(people.count, people.noun)),
        );
    }
    assume("Peak", peak(scenario));
    for kind in &planner.kinds {
        assume("Clients", clients(planner, kind, chosen));
    }
    assume("Idle timeout", format!("{} s", compact(chosen.idle_timeout_seconds)));
    if chosen.connections_per_second > 0.0 && !planner.counts_by_ceilings() {
        assume("Handshakes", format!("{} are resumed", percent(scenario.resumed_share)));
    }
    for kind in &planner.kinds {
        assume("Cache hits", hit_ratio(scenario, kind));
    }
    assume("A server", server(planner));
    assume(
        "Headroom",
        format!("{} of each server stays unused at the peak", percent(scenario.headroom)),
    );
    assume("Spares", spares(scenario));
    for kind in &planner.kinds {
        if let Some(ceilings) = kind.measured.ceilings.filter(|_| planner.counts_by_ceilings()) {
            let found = &ceilings.value;
            let mut figures =
                format!("{} queries a second", grouped(found.queries_per_second.value));
            if let Some((setups, open)) =
                found.connections_per_second.as_ref().zip(found.open_connections.as_ref())
            {
                figures += &format!(
                    " or {} new connections, and {} open",
                    grouped(setups.value),
                    grouped(open.value)
                );
            }
            assume("Ceilings", format!("{}: {figures} ({})", found.mode, ceilings.provenance()));
        }
        if let Some(costs) = kind.measured.costs {
            let figures = costs_in_use(&costs.value, busy_share(scenario, chosen));
            assume("Costs", format!("{}: {figures} ({})", kind.client.mode, costs.provenance()));
        }
    }
    list
}

fn peak(scenario: &Scenario) -> String {
    let rate = grouped(scenario.peak_queries_a_second());
    match scenario.peak_factor {
        1.0 => format!("those rates are the peak: {rate} queries a second"),
        factor => format!("{} times those rates: {rate} queries a second", compact(factor)),
    }
}

fn clients(planner: &Planner<'_>, kind: &MeasuredKind<'_>, chosen: &Demand) -> String {
    let client = kind.client;
    let share = percent(client.share);
    if !client.mode.has_connections() {
        return format!("{share} use {}", client.mode);
    }
    let who = match &client.profile {
        Some((name, _)) => format!("are like {name}, over {}", client.mode),
        None => format!("use {} and never close a connection", client.mode),
    };
    let load = planner.load(kind, chosen.idle_timeout_seconds);
    match load.queries_a_second / load.setups_a_second {
        queries @ ..1e6 => {
            format!("{share} {who}: {} on each connection", counted_fraction(queries))
        }
        _ => format!("{share} {who}"),
    }
}

fn counted_fraction(queries: f64) -> String {
    oblique_service::counted(compact(queries), "query")
}

fn hit_ratio(scenario: &Scenario, kind: &MeasuredKind<'_>) -> String {
    match (scenario.miss_share, kind.hit_ratio()) {
        (Some(misses), _) => format!("{} of queries", percent(1.0 - misses)),
        (None, Some(hits)) => format!("{} of queries, as in the measurement", percent(hits)),
        (None, None) => "as many as the names of the measurement had".into(),
    }
}

fn server(planner: &Planner<'_>) -> String {
    let scenario = planner.scenario;
    let mut server = if planner.counts_by_ceilings() {
        "the one that `capacity` measured".to_owned()
    } else {
        format!("{} cores as fast as those measured", compact(scenario.cores_a_server()))
    };
    server += &format!(", with {} GiB of memory", compact(scenario.memory_bytes / GIB));
    if let Some(max) = scenario.max_connections {
        server += &format!(" and at most {}", counted(max, "connection"));
    }
    server
}

fn spares(scenario: &Scenario) -> String {
    let servers = counted(scenario.spare_servers, "server");
    match (scenario.sites, scenario.spare_sites, scenario.spare_servers) {
        (1, _, 0) => "none".into(),
        (1, _, _) => format!("{servers} may be down"),
        (sites, 0, 0) => format!("none; {sites} sites share the load equally"),
        (sites, 0, _) => format!("{servers} may be down at each of {sites} equal sites"),
        (sites, down, 0) => format!("{down} of {sites} equal sites may be down"),
        (sites, down, _) => format!(
            "{down} of {sites} equal sites may be down, and {servers} at each of the others"
        ),
    }
}

fn costs_in_use(costs: &Costs, busy_share: f64) -> String {
    let cpu = costs.cpu_at(busy_share);
    let figures = [
        (cpu.query_cpu_us, "µs a query"),
        (cpu.miss_cpu_us, "µs more a miss"),
        (cpu.full_setup_cpu_us, "µs a set-up"),
        (cpu.resumed_setup_cpu_us, "µs resumed"),
        (costs.connection_bytes.map(|bytes| bytes / KIB), "KiB a connection"),
    ];
    let known = figures
        .into_iter()
        .filter_map(|(figure, unit)| Some(format!("{} {unit}", compact(figure?))));
    known.collect::<Vec<_>>().join(", ")
}

/// How busy each core of the working servers is at the peak.
fn busy_share(scenario: &Scenario, demand: &Demand) -> f64 {
    let cores = (demand.servers - demand.spare_servers) as f64 * scenario.cores_a_server();
    demand.cpu_cores.map_or(scenario.usable_share(), |busy| busy / cores)
}

/// What may make the count of servers too high or too low.
pub(super) fn notes(planner: &Planner<'_>, chosen: &Demand) -> Vec<String> {
    let mut notes = vec![match chosen.memory_bytes {
        Some(_) => "memory is the process's own; the kernel's for each socket, and a fuller cache, come on top".into(),
        None => "memory is not known: measure a freshly started server with --server-pid or --server-metrics".into(),
    }];
    for kind in &planner.kinds {
        let of_measurement = if planner.counts_by_ceilings() {
            ceiling_notes(planner, kind)
        } else {
            cost_notes(planner, kind, chosen)
        };
        for note in of_measurement.into_iter().chain(profile_notes(planner, kind, chosen)) {
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
        let all_hits = "every measured query hit the cache, and real traffic has misses, so more servers may be needed";
        if kind.hit_ratio() == Some(1.0) && !notes.iter().any(|note| note == all_hits) {
            notes.push(all_hits.into());
        }
    }
    notes.extend(lookups_note(planner, chosen));
    notes
}

/// A miss waits for other servers, so a resolver limits how many it has under way. A measurement
/// against servers that are near never meets that limit.
fn lookups_note(planner: &Planner<'_>, chosen: &Demand) -> Option<String> {
    let scenario = planner.scenario;
    let misses = |kind: &MeasuredKind<'_>| {
        let measured = kind.hit_ratio().map(|hits| 1.0 - hits);
        kind.client.share * scenario.miss_share.or(measured).unwrap_or(0.0)
    };
    let a_second = scenario.peak_queries_a_second() * planner.kinds.iter().map(misses).sum::<f64>()
        / (chosen.servers - chosen.spare_servers) as f64;
    let lookups = a_second * LOOKUP_SECONDS;
    (lookups > FEW_LOOKUPS).then(|| {
        format!(
            "each server gets {} misses a second, so at {LOOKUP_SECONDS} s each it has {} lookups \
             under way, each with a socket; check its limit on those. Oblique's is 4,096 for each \
             core, and less if descriptors or memory are short",
            grouped(a_second),
            grouped(lookups)
        )
    })
}

fn ceiling_notes(planner: &Planner<'_>, kind: &MeasuredKind<'_>) -> Vec<String> {
    let mut notes = Vec::new();
    let Some(found) = kind.measured.ceilings.map(|ceilings| &ceilings.value) else { return notes };
    let knows_memory = kind.costs().is_some_and(|costs| costs.connection_bytes.is_some());
    let open = found.open_connections.as_ref().filter(|_| !knows_memory);
    let in_use = [Some(&found.queries_per_second), found.connections_per_second.as_ref(), open];
    if in_use.into_iter().flatten().any(|ceiling: &Ceiling| ceiling.limited_by != LimitedBy::Server)
    {
        notes.push("some ceilings are lower bounds, so fewer servers may do".into());
    }
    if planner.scenario.resumed_share > 0.0 {
        notes.push("--resumed is not applied: handshakes are as `capacity` made them".into());
    }
    notes
}

fn cost_notes(planner: &Planner<'_>, kind: &MeasuredKind<'_>, chosen: &Demand) -> Vec<String> {
    let mut notes = Vec::new();
    let Some(costs) = kind.costs() else { return notes };
    let mode = kind.client.mode;
    let planned = busy_share(planner.scenario, chosen);
    match costs.by_load.first().zip(costs.by_load.last()) {
        None => notes.push("the costs do not say at what load they were measured; measure them again".into()),
        Some((_, heaviest)) if planned > 1.5 * heaviest.busy_share => notes.push(format!(
            "{mode} was measured on cores at most {:.0}% busy, and busier ones spend less, so fewer servers may do",
            100.0 * heaviest.busy_share
        )),
        Some((lightest, _)) if planned < lightest.busy_share / 2.0 => {
            notes.push("the cores will be idler than any that were measured, and will spend more on each query".into());
        }
        Some(_) => {}
    }
    let lacks_resumed = costs.cpu.resumed_setup_cpu_us.is_none() && mode.scheme().is_encrypted();
    if planner.scenario.resumed_share > 0.0 && lacks_resumed {
        notes.push(format!(
            "no resumed handshake was measured on {mode}, so each counts as a full one"
        ));
    }
    notes
}

fn profile_notes(planner: &Planner<'_>, kind: &MeasuredKind<'_>, chosen: &Demand) -> Vec<String> {
    let mut notes = Vec::new();
    let (name, profile) = match &kind.client.profile {
        Some((name, ClientProfile::Logged(profile))) => (name, profile),
        Some((_, ClientProfile::BuiltIn(_))) if kind.client.mode.has_connections() => {
            let note = "no idle timeout makes a built-in profile's connections longer than those \
                        that were published; `profile` measures your own clients";
            return vec![note.into()];
        }
        _ => return notes,
    };
    if profile.idle_timeout_seconds.is_none() && profile.timed_out_share != Some(0.0) {
        notes.push(format!(
            "{name} does not say behind what idle timeout it was logged, so no longer one saves a set-up; \
             give `profile` an --idle-timeout"
        ));
    }
    let Some(timing) = &profile.timing else {
        notes.push(format!("{name} has only each connection's mean gap, so timeouts shorter than its own are estimates"));
        return notes;
    };
    if timing.log_seconds < 2.0 * chosen.idle_timeout_seconds {
        notes.push(format!(
            "{name} spans only {} s, which is short beside the idle timeout",
            compact(timing.log_seconds)
        ));
    }
    if profile.busy_hour_factor.is_none() && planner.scenario.peak_factor == 1.0 {
        notes.push(format!(
            "{name} has no busy hour; profile a whole day, or give --peak-factor if the rates are means"
        ));
    }
    let is_far = |logged_rate: &f64| {
        let mut populations = planner.scenario.populations.iter();
        populations.all(|people| !(0.5..2.0).contains(&(people.rate / logged_rate)))
    };
    if let Some(logged_rate) = profile.rate_a_client().filter(is_far) {
        notes.push(format!(
            "each address in {name} asked {} times a second; check --fixed-rate",
            compact(logged_rate)
        ));
    }
    notes
}

const LOOKUP_SECONDS: f64 = 0.1;
/// This is half of what the smallest target takes.
const FEW_LOOKUPS: f64 = 2048.0;
