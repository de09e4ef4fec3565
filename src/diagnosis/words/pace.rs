//! Tokens that came slowly.

use super::{Words, culprit, place, roughly, span, times};
use crate::diagnosis::case::Case;
use crate::diagnosis::causes::culprit::Group;
use crate::diagnosis::causes::pace::{Pace, Slowdown};
use crate::diagnosis::samples::median;
use crate::stats::{Remedy, advice};

/// The median factor within a group or over all, and a token's time with and without that one.
fn slowdown(case: &Case, group: Option<Group>) -> Option<[f64; 3]> {
    let own = || case.victims().filter(|it| group.is_none_or(|group| group.holds(&it.0.profile)));
    let all = || own().filter_map(|it| Some(case.patterns.pace.slowdown(it.0)?.1));
    let middle = median(all().map(|it| it.factor))?;
    let Slowdown { factor, step, usual_step } = all().find(|it| it.factor == middle)?;
    Some([factor, step, usual_step])
}

pub fn slower_engine(case: &Case) -> Words {
    let [factor, step, usual] = slowdown(case, None).unwrap_or_default();
    let evidence = format!(
        "A token took {} instead of {}, which neither the load nor the length of the contexts explains.",
        span(step),
        span(usual)
    );
    let event = format!("took {} as long for each token as at other times", times(factor));
    Words::new(event, [Some(evidence), place(case)], advice(Remedy::Machine, case.server()))
}

pub fn slow_group(case: &Case) -> Words {
    let name = case.culprit.map_or("one group".into(), Group::describe);
    let evidence = match slowdown(case, case.culprit) {
        Some([factor, step, usual]) => format!(
            "It takes {} as long for the same work: {} for a token, where the rest take {}.",
            times(factor),
            span(step),
            span(usual)
        ),
        None => {
            "The other requests do not lose that time, and nothing else accounts for it.".into()
        }
    };
    let action = match case.culprit {
        Some(Group::Model(_)) => {
            "A larger model is bound to be slower. If it is not one, check that all of it fits on the GPU."
        }
        Some(Group::Feature(_)) => {
            "Use that feature only where it is needed, or check how the server implements it."
        }
        _ => {
            "Take it out of rotation, and compare its hardware, its configuration and its other load with its peers'."
        }
    };
    Words::new(format!("were slow with {name}"), [Some(evidence)], action)
}

/// The median of the requests' own figure, and of their engines' under the lightest load.
fn compared(case: &Case, pick: fn(Pace) -> f64) -> [f64; 2] {
    let paces = || case.victims().filter_map(|it| case.patterns.pace.paces(it.0));
    [median(paces().map(|it| pick(it.0))), median(paces().map(|it| pick(it.1)))]
        .map(Option::unwrap_or_default)
}

pub fn busy_engine(case: &Case) -> Words {
    let ([step, light_step], [streams, light]) =
        (compared(case, |it| it.step), compared(case, |it| it.streams));
    let evidence = format!(
        "A token took {} with {} streams, and {} with {}.",
        span(step),
        roughly(streams),
        span(light_step),
        roughly(light)
    );
    let who = match case.culprit {
        Some(group) if group.is_sender() => {
            culprit(case, |name| format!("Most of the added load is from {name}."))
        }
        _ => place(case),
    };
    Words::new(
        "decoded slowly because many streams shared the engine",
        [Some(evidence), who],
        advice(Remedy::Batch, case.server()),
    )
}

pub fn long_context(case: &Case) -> Words {
    let ([step, light_step], [context, light]) =
        (compared(case, |it| it.step), compared(case, |it| it.context));
    let evidence = format!(
        "A token took {} with contexts of about {} tokens, and {} with {} or fewer.",
        span(step),
        roughly(context),
        span(light_step),
        roughly(light)
    );
    let who = culprit(case, |name| format!("The long contexts are those of {name}."));
    Words::new(
        "decoded slowly because the contexts on the engine were long",
        [Some(evidence), who],
        advice(Remedy::Contexts, case.server()),
    )
}
