//! Puts a Chat Completions message together from its deltas, with the fields that a server wants back.

use serde_json::{Map, Value};

use crate::response::json::text;
use crate::response::tool::append;

/// Text is joined, objects are merged, and the items of a list are matched up. A field that names something keeps its
/// first value, because some servers repeat it in every delta.
pub(super) fn merge(whole: &mut Map<String, Value>, delta: &Map<String, Value>) {
    for (name, piece) in delta.iter().filter(|(_, piece)| !piece.is_null()) {
        match (whole.entry(name).or_insert(Value::Null), piece) {
            (Value::String(old), _) if NAMES.contains(&name.as_str()) && !old.is_empty() => {}
            (field, Value::String(piece)) => append(field, piece),
            (Value::Object(fields), Value::Object(piece)) => merge(fields, piece),
            (Value::Array(items), Value::Array(pieces)) => {
                pieces.iter().for_each(|piece| merge_item(items, piece))
            }
            (field, _) => *field = piece.clone(),
        }
    }
}

fn merge_item(items: &mut Vec<Value>, piece: &Value) {
    let fits = |item: &Value, name: &str| text(&piece[name]).is_empty() || item[name] == piece[name];
    let goes_on = |item: &&mut Value| match piece["index"].is_null() {
        // A name begins a new call, and a signature has ended a block.
        true => {
            fits(item, "type")
                && text(&piece["function"]["name"]).is_empty()
                && text(&item["signature"]).is_empty()
        }
        false => item["index"] == piece["index"] && (fits(item, "type") || item["type"].is_null()),
    };
    let near = if piece["index"].is_null() { 1 } else { NEAR_ITEMS };
    match (items.iter_mut().rev().take(near).find(goes_on), piece) {
        (Some(Value::Object(item)), Value::Object(piece)) => merge(item, piece),
        _ => items.push(piece.clone()),
    }
}

const NAMES: [&str; 5] = ["role", "id", "type", "name", "format"];
/// More calls than this are never streamed side by side.
const NEAR_ITEMS: usize = 64;
