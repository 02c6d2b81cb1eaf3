//! Time and peak memory of reading and slicing large plans: `cargo bench --bench plan [MEGABYTES...]`.
#![allow(clippy::print_stdout)]

use std::{
    alloc::{GlobalAlloc, Layout},
    hint::black_box,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Instant,
};

use bytes::Bytes;
use mimalloc::MiMalloc;
use serde_json::{Value, json};
use tfcompose::plan::{Mode, Secrets, Shape, shares};

const MEMBERS: usize = 500;
const RUNS: usize = 5;

static IN_USE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call is passed on to the product's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(IN_USE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        unsafe { MiMalloc.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        IN_USE.fetch_sub(layout.size(), Relaxed);
        unsafe { MiMalloc.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn attributes(n: usize, version: usize) -> Value {
    json!({
        "id": format!("i-{n:017x}"),
        "arn": format!("arn:aws:ec2:eu-west-1:123456789012:instance/i-{n:017x}"),
        "instance_type": format!("m{version}.large"),
        "monitoring": true,
        "password": format!("{:032x}", (n as u128 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835)),
        "policy": r#"{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":["s3:GetObject"],"Resource":"*"}]}"#,
        "root_block_device": [{"encrypted": true, "iops": 3000, "volume_size": 100, "volume_type": "gp3"}],
        "tags": {"Name": format!("server-{n}"), "team": "platform"},
    })
}

/// Every resource changes, and one in ten has a secret of its own.
fn document(size: usize) -> Bytes {
    let mut sections = [Vec::new(), Vec::new(), Vec::new()];
    let mut length = 0;
    while length < size {
        let n = sections[0].len();
        let address = format!("module.m{}.aws_instance.server[\"server-{n}\"]", n % MEMBERS);
        let marks = json!({"password": n.is_multiple_of(10), "root_block_device": [{}], "tags": {}});
        let change = json!({
            "actions": ["update"], "before": attributes(n, 5), "after": attributes(n, 7),
            "after_unknown": {}, "before_sensitive": marks, "after_sensitive": marks,
        });
        let entries = [
            json!({"address": address, "mode": "managed", "type": "aws_instance", "name": "server", "change": change}),
            json!({"address": address, "values": attributes(n, 5), "sensitive_values": marks}),
            json!({"address": address, "values": attributes(n, 7), "sensitive_values": marks}),
        ];
        for (section, entry) in sections.iter_mut().zip(entries.map(|entry| entry.to_string())) {
            length += entry.len();
            section.push(entry);
        }
    }
    let [changes, prior, planned] = sections.map(|section| section.join(","));
    let values = |resources| format!(r#"{{"root_module":{{"child_modules":[{{"resources":[{resources}]}}]}}}}"#);
    let (prior, planned) = (values(prior), values(planned));
    let text = format!(
        r#"{{"format_version":"1.2","planned_values":{planned},"resource_changes":[{changes}],"prior_state":{{"values":{prior}}}}}"#
    );
    text.into_bytes().into_boxed_slice().into()
}

/// What the engine does between `show -json` and the review. Answers the number of changes.
fn read_and_slice(document: &Bytes) -> anyhow::Result<usize> {
    let secrets = Secrets::default();
    let shares = shares(document.clone(), Shape::Composed, &secrets)?;
    let slices: Vec<_> =
        shares.values().map(|share| (share.slice(Mode::Normal, &secrets), share.fingerprint(Mode::Normal))).collect();
    Ok(black_box(slices).iter().map(|(slice, _)| slice.resources.len()).sum())
}

fn main() -> anyhow::Result<()> {
    let asked: Vec<usize> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    println!("{:>8} {:>9} {:>10} {:>24}", "plan", "changes", "median", "peak heap, with the plan");
    for megabytes in if asked.is_empty() { vec![10, 100] } else { asked } {
        let document = document(megabytes * 1_000_000);
        PEAK.store(IN_USE.load(Relaxed), Relaxed);
        let mut times = Vec::new();
        let mut changes = 0;
        for _ in 0..RUNS {
            let start = Instant::now();
            changes = read_and_slice(&document)?;
            times.push(start.elapsed());
        }
        times.sort();
        let (median, peak) = (times[RUNS / 2].as_millis(), PEAK.load(Relaxed));
        let ratio = peak as f64 / document.len() as f64;
        println!("{megabytes:>5} MB {changes:>9} {median:>7} ms {:>13} MB ({ratio:.2}x)", peak / 1_000_000);
    }
    Ok(())
}
