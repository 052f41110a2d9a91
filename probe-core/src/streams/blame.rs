//! Whom an error names.

use probe_lab::answer::named;

use super::*;

fn error(message: &str, code: &str) -> Value {
    json!({"type": "error", "error": {"message": message, "code": code}})
}

#[test]
fn an_error_is_ours_only_if_it_faults_our_account_and_points_no_further() {
    for (status, message, code, blame) in [
        (403, "用户额度不足", "insufficient_user_quota", "config"),
        (403, "上游返回：用户额度不足", "insufficient_user_quota", "account_pool"),
        (403, "upstream said: no credit", "insufficient_user_quota", "account_pool"),
        (401, "Access denied due to invalid subscription key or wrong API endpoint.", "401", "config"),
        (401, "User not found.", "", "config"),
        (401, "Missing Authentication header", "", "config"),
        (401, "Provider returned error: User not found.", "", "account_pool"),
        (429, "You exceeded your current quota", "insufficient_quota", "config"),
        (402, "You have exceeded your monthly included credits for Inference Providers.", "", "config"),
        (403, "Key limit exceeded", "", "config"),
        (402, "Payment required", "", "config"),
        (402, "Provider returned error", "", "account_pool"),
    ] {
        for asked in all_apis() {
            let finding = judge(&asked.refused(status, &error(message, code).to_string()));
            assert_verdict!(finding, format!("http_error {blame}"));
        }
    }
}

#[test]
fn a_407_is_ours_only_if_we_use_a_proxy() {
    for (proxied, expected) in [(true, "http_error config"), (false, "http_error gateway")] {
        let mut trace = asked(Api::OpenaiChat).refused(407, "");
        (trace.exchanges[0].request.proven, trace.proxied) = (true, proxied);
        assert_verdict!(judge(&trace), expected);
    }
}

#[test]
fn our_key_cannot_fail_once_the_answer_has_begun() {
    for asked in all_apis() {
        let half = asked.answer(numbers(200..220));
        let as_event = half.opening.clone() + &half.frames.concat() + &named(error("用户额度不足", ""));
        assert_verdict!(asked.judge(&as_event), "error_in_stream account_pool");
        let as_text = asked
            .stream([numbers(200..220), vec!["\nError: invalid api key".into()]].concat(), claim("stop", 40));
        assert_verdict!(asked.judge(&as_text), "error_in_stream account_pool");
    }
}

#[test]
fn a_404_for_a_path_that_we_guessed_says_which() {
    let mut trace = asked(Api::OpenaiChat).refused(404, "not found");
    assert!(!judge(&trace).explanation.contains("We asked for"));
    trace.exchanges[0].request.guessed_path = Some("/api/v1/chat/completions".into());
    assert!(judge(&trace).explanation.contains("We asked for /api/v1/chat/completions"));
}

#[test]
fn a_stall_says_what_came_instead_of_output() {
    let said = |change: fn(&mut Connection)| {
        let mut trace = asked(Api::OpenaiChat).unanswered(Ending::Idle, 30_000.0);
        change(&mut trace);
        let finding = judge(&trace);
        assert_verdict!(finding, "stalled unknown");
        finding.explanation
    };
    assert!(said(|_| {}).contains("nothing to send"));
    assert!(
        said(|trace| trace.exchanges[0].before_head = BeforeHead { interim_responses: 9, bytes: 225 })
            .contains("9 interim")
    );
    assert!(
        said(|trace| trace.exchanges[0].before_head.bytes = 30).contains("30 bytes of a response's head")
    );
    assert!(
        said(|trace| trace.path.last_read = Some(Time(0).plus_ms(29_000.0))).contains("Bytes kept coming")
    );
}
