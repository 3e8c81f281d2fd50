//! Rotation with no operator. Each step is one conditional write, so it may be killed at any point.

use oblique_service::{Failure, unix_time};
use tokio::time::Instant;

use super::metrics::{self, LATE, Operation};
use super::{Agent, State};
use crate::records::{Lease, Records};
use crate::service_key::Step;
use crate::store::Expect;
use crate::vault::Request;

pub(super) async fn rotate_what_is_due(
    agent: &Agent,
    state: &State,
    records: &Records,
) -> Result<(), Failure> {
    let (view, now) = (&state.view, unix_time());
    for (key, record) in view.keys.iter().filter(|(key, _)| state.holdings.keys.contains_key(*key))
    {
        let grant = &view.manifest.keys[key];
        let lacking = |version: &str| {
            let mut holders = view.manifest.holders(&grant.policy);
            holders.retain(|holder| {
                view.registrations
                    .get(*holder)
                    .is_some_and(|own| own.is_live(now) && !own.holdings.has(key, version))
            });
            holders
        };
        let Some(step) = grant
            .rotation
            .and_then(|schedule| record.due(schedule, now, |version| lacking(version).is_empty()))
        else {
            continue;
        };
        // Our view must not be behind the store; if the store is behind it, this write repairs that.
        let (name, mut probe) = (grant.record_name(key), view.clone());
        probe.update(records);
        if probe.accepted.get(&name) != view.accepted.get(&name)
            || !is_elected(agent, state, key, records).await?
        {
            continue;
        }
        let started = Instant::now();
        let text = agent.signed(Request::Rotate { key: key.clone(), step }).await?;
        let written = agent
            .store
            .write(&name, Some(&text), Expect::Exactly(records.get(&name).map(String::as_str)))
            .await;
        metrics::observe(Operation::Rotate, agent.place(), written.is_ok(), started);
        match (written?, step) {
            (true, Step::Publish) => tracing::info!(key, "published a new key"),
            (true, Step::PublishLate) => {
                LATE.with_label_values(&[key]).inc();
                tracing::error!(key, holders = ?lacking(&record.versions[0].id), "published a new key that some live holders lack");
            }
            _ => {}
        }
    }
    Ok(())
}

async fn is_elected(
    agent: &Agent,
    state: &State,
    key: &str,
    records: &Records,
) -> Result<bool, Failure> {
    let (name, now) = (Lease::name(key), unix_time());
    // One that ends too far ahead was written under a wrong clock.
    if let Some((holder, _)) = state
        .view
        .lease(key, records)
        .filter(|(_, expires)| (now + 1..now + 4 * LEASE_SECONDS).contains(expires))
    {
        return Ok(holder == agent.passport.name);
    }
    let lease =
        agent.signed(Request::Lease { key: key.to_owned(), expires: now + LEASE_SECONDS }).await?;
    agent
        .store
        .write(&name, Some(&lease), Expect::Exactly(records.get(&name).map(String::as_str)))
        .await
}

const LEASE_SECONDS: u64 = 5;
