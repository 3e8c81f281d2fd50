//! Policies as they are typed and as they are stored.
#![no_main]

use oblique_abe::Policy;

libfuzzer_sys::fuzz_target!(|text: &str| {
    oblique_keys::fuzz::policy(text);
    if let Ok(policy) = text.parse::<Policy>() {
        let again: Policy = policy.to_string().parse().unwrap();
        let attributes = policy
            .leaves()
            .iter()
            .step_by(2)
            .map(|leaf| (leaf.label.clone(), leaf.value.clone()))
            .collect();
        assert_eq!(again.holds_for(&attributes), policy.holds_for(&attributes));
    }
});
