//! The response that a bad probe keeps.

use probe_lab::{Answer, Script};

use crate::support::{KEY, Rig, at_once, quick};

fn junk(answer: &Answer) -> Script {
    let junk = format!("data: <script>alert(1)</script> \u{1b}[2J {KEY}\n\n");
    answer.begin().send(answer.token("canary")).send(junk).send(answer.closing())
}

/// What `explain` prints of one probe, its page, and its export.
fn stored(rig: &Rig, args: &[&str]) -> [String; 3] {
    let record = rig.probe(&[args, &["--data-dir", "data"]].concat());
    let text =
        rig.agent(&["explain", record["id"].as_str().unwrap(), "--data-dir", "data", "--html", "page.html"]);
    let export = rig.agent(&["export", "--traces", "--data-dir", "data"]);
    [text.stdout, std::fs::read_to_string(rig.path("page.html")).unwrap(), export.stdout]
}

#[test]
fn explain_shows_the_line_at_which_it_went_wrong_as_text_and_without_the_key() {
    let rig = Rig::new(quick(), junk);
    let [text, page, export] = stored(&rig, &["--body", r#"{"reasoning_effort": "low", "seed": 7}"#]);
    let line = text.lines().find(|line| line.contains("  >  data:")).expect(&text);
    assert!(line.contains("<script>alert(1)</script>") && line.ends_with(&"*".repeat(KEY.len())), "{line}");
    assert!(page.contains("data: &lt;script&gt;alert(1)") && !page.contains("<script>alert"));
    assert!([&text, &page, &export].iter().all(|output| !output.contains(KEY) && !output.contains('\u{1b}')));

    let id = serde_json::from_str::<serde_json::Value>(&export).unwrap()["id"].take();
    rig.write("all.jsonl", export);
    rig.agent(&["import", "all.jsonl", "--data-dir", "copy"]).shows("Imported 1");
    assert_eq!(rig.agent(&["explain", id.as_str().unwrap(), "--data-dir", "copy"]).stdout, text);
}

#[test]
fn no_bytes_are_kept_of_a_healthy_probe_or_of_the_answer_to_another_prompt() {
    let system = r#"{"system": "You assist Jo."}"#;
    let own_prompts =
        [["--body", system], ["--prompt", "Hello"], ["--expect", "."], ["--body", r#"{"messages": []}"#]];
    let bad = own_prompts.iter().map(|args| (junk as fn(&Answer) -> Script, &args[..]));
    for (script, args) in bad.chain([(at_once as _, &[][..])]) {
        let [text, _, export] = stored(&Rig::new(quick(), script), args);
        assert!(
            !text.contains("\nResponse\n")
                && export.contains(r#""excerpt":null"#)
                && !export.contains("choices"),
            "{text}"
        );
    }
}
