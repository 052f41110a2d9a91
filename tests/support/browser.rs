//! Headless Chromium, in a namespace with no network.

use probe_lab::Namespace;

use super::{KEY, Record, Rig, Run, python};

/// Breaks out of text, an attribute, a title and a script, wherever it is not escaped.
pub const MARKUP: &str = "</title></script>\"'><i>x</i><img src=x onerror=alert(1)>";

/// What the browser found on a page, which must load nothing, log nothing, and show [`MARKUP`] as text.
pub fn browse(rig: &Rig, page: &str) -> Record {
    assert!(!std::fs::read_to_string(rig.path(page)).unwrap().contains(KEY));
    let mut command = rig.command(python());
    command.arg(rig.write("browse.py", include_str!("../python/browse.py"))).args([page, "screenshot.png"]);
    let run = Run::of(Namespace::new().unwrap().spawn(&mut command).unwrap());
    let seen = Record(serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{run:?}")));
    seen.count("problems", 0).is("requests", 1).is("injected", 0).is("overflows", false);
    assert!(seen["text"].as_str().unwrap().contains(MARKUP), "{}", seen.0);
    seen
}
