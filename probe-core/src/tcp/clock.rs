//! Fits the sender's timestamp clock to ours.
//!
//! Delay only ever adds, so the packets that met the least of it lie along the lower edge of the
//! (tick, arrival) points. That edge gives the clock's rate, skew included.

use super::packet::Packet;

/// Sets each packet's `sent`, and returns the length of a tick in milliseconds. `None` if there is no usable clock.
pub fn fit(packets: &mut [Packet]) -> Option<f64> {
    let mut points: Vec<(f64, f64)> =
        packets.iter().filter_map(|p| Some((p.tick? as f64, p.arrived))).collect();
    if points.len() * 2 <= packets.len() {
        return None;
    }
    points.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let span = points.last()?.1 - points.first()?.1;
    let tick_ms = choose_rate(&points, lower_edge_slope(&points)?, span)?;

    // A packet left at some moment within its tick. Of those moments, take the one that asks the least delay of it.
    let floor = least_delay(&points, tick_ms);
    // One with no stamp, such as a middlebox's, keeps its time and its place among the others.
    let mut latest = points[0].0 as i64;
    for packet in packets {
        match packet.tick {
            Some(tick) => {
                (packet.sent, latest) =
                    (packet.arrived.min((tick + 1) as f64 * tick_ms + floor), latest.max(tick))
            }
            None => packet.tick = Some(latest),
        }
    }
    Some(tick_ms)
}

/// Within one tick, a packet cannot have left after those that were sent behind it.
pub fn keep_order(packets: &mut [Packet]) {
    let mut next = f64::INFINITY;
    for packet in packets.iter_mut().rev() {
        next = next.min(packet.sent);
        packet.sent = next;
    }
}

/// The slope of the lower convex hull at the middle of the ticks: the line under all points that is closest to them.
fn lower_edge_slope(points: &[(f64, f64)]) -> Option<f64> {
    let slope = |a: (f64, f64), b: (f64, f64)| (b.1 - a.1) / (b.0 - a.0);
    let mut hull: Vec<(f64, f64)> = Vec::new();
    for &point in points {
        if hull.last().is_some_and(|last| last.0 == point.0) {
            continue;
        }
        while let [.., a, b] = hull[..]
            && slope(a, b) >= slope(b, point)
        {
            hull.pop();
        }
        hull.push(point);
    }
    let middle = (points.first()?.0 + points.last()?.0) / 2.0;
    hull.windows(2).find(|edge| edge[1].0 >= middle).map(|edge| slope(edge[0], edge[1])).filter(|s| *s > 0.0)
}

/// A free fit to few points can explain a path's delay away, so a usual rate that is near wins.
fn choose_rate(points: &[(f64, f64)], fitted: f64, span: f64) -> Option<f64> {
    let distance = |usual: &f64| (fitted / usual).ln().abs();
    let doublings = (0..=10).map(|power| 1.0 / f64::from(1 << power));
    let usual = doublings.chain(OTHER_TICKS_MS).min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
    let tick_ms = if distance(&usual) < NEAR_USUAL {
        // On an uneven path the fit is off by more than any real clock is, so a skew must clearly fit better.
        let skewed = fitted.clamp(usual * (1.0 - MAX_SKEW), usual * (1.0 + MAX_SKEW));
        if mean_delay(points, skewed) < mean_delay(points, usual) * CLEARLY_BETTER { skewed } else { usual }
    } else if points.len() >= FREE_FIT_POINTS {
        fitted
    } else {
        return None;
    };

    // Stamps that are random, or that jump, put many points far from any line.
    let floor = least_delay(points, tick_ms);
    let tolerance = (span * FIT_TOLERANCE).max(2.0 * tick_ms);
    let astray = points.iter().filter(|(tick, arrived)| arrived - tick * tick_ms - floor > tolerance).count();
    (astray * 2 < points.len() && tick_ms <= COARSEST_TICK_MS).then_some(tick_ms)
}

fn mean_delay(points: &[(f64, f64)], tick_ms: f64) -> f64 {
    let sum: f64 = points.iter().map(|(tick, arrived)| arrived - tick * tick_ms).sum();
    sum / points.len() as f64 - least_delay(points, tick_ms)
}

fn least_delay(points: &[(f64, f64)], tick_ms: f64) -> f64 {
    points.iter().map(|(tick, arrived)| arrived - tick * tick_ms).fold(f64::INFINITY, f64::min)
}

/// Besides 1 kHz × 2ⁿ: 1 MHz, and the 500, 250, 100 and 10 Hz of older systems.
const OTHER_TICKS_MS: [f64; 5] = [0.001, 2.0, 4.0, 10.0, 100.0];
/// As a logarithm: about 15%.
const NEAR_USUAL: f64 = 0.14;
/// Real clocks are within 0.05%. This also bounds the share of a gap that a poor fit can misplace.
const MAX_SKEW: f64 = 0.02;
const CLEARLY_BETTER: f64 = 0.75;
const FREE_FIT_POINTS: usize = 20;
/// Of the flow's duration.
const FIT_TOLERANCE: f64 = 0.2;
/// A tick longer than the gaps between tokens cannot time them.
const COARSEST_TICK_MS: f64 = 25.0;
