//! Cutting a fragment into the parts that one list of unwind codes each can describe.

use std::borrow::Cow;

use regraft_ir::{Body, Unwind};
use smallvec::SmallVec;

use super::handler;
use super::shape::{Shape, Step};
use crate::assembler::Assembled;

/// No instruction is longer.
const LONGEST_INSTRUCTION: u32 = 15;

pub struct Part {
    pub start: u32,
    pub end: u32,
    /// The part that it is chained to.
    pub parent: Option<usize>,
    /// Each with the offset at which it is done.
    pub steps: SmallVec<[(u8, Step); 8]>,
    pub prologue_size: u8,
    /// After all its steps.
    pub shape: Shape,
    pub has_handler: bool,
    is_in_probe: bool,
    /// No more steps can follow.
    is_past_prologue: bool,
}

/// Code with one frame throughout.
struct Run<'a> {
    start: u32,
    end: u32,
    /// `None` for an epilogue that the unwinder recognises, which any part may hold.
    shape: Option<Cow<'a, Shape>>,
    is_in_probe: bool,
    is_handled: bool,
}

/// `None` if the handler needs a single part, and the code does not allow that.
pub fn cut(body: &Body, unwind: &Unwind, code: &Assembled) -> Option<Vec<Part>> {
    let shapes: Vec<_> = unwind.rows.iter().map(|row| Shape::of(row, unwind.frame_offset)).collect();
    let runs = runs(body, unwind, code, &shapes);
    let own = runs.iter().filter(|run| !run.is_in_probe).filter_map(|run| run.shape.as_deref());
    let handled = runs.iter().find(|run| run.is_handled).and_then(|run| run.shape.as_deref());
    let Some(whole) = handled.or(own.max_by_key(|shape| (shape.frame.is_some(), shape.depth))) else {
        return Some(Vec::new());
    };
    let is_whole = |run: &Run<'_>| !run.is_in_probe && run.shape.as_ref().is_some_and(|shape| shape.has_size_of(whole));
    // Such a handler's part takes in all up to here, even if a probe or a broken epilogue is then described wrongly.
    let needs_one_part = unwind.handler.as_ref().is_some_and(|handler| handler::counts_from_start(&handler.data));
    let single_end = runs.iter().rfind(|run| needs_one_part && is_whole(run)).map_or(0, |run| run.end);

    let mut cutter = Cutter { parts: Vec::new(), main: None, unwind };
    for (index, run) in runs.iter().enumerate() {
        let lasts = |shape: &Shape| {
            let later = runs[index..].iter().filter(|run| is_whole(run));
            later.filter_map(|run| run.shape.as_deref()).all(|other| other.saves_all_of(shape))
        };
        let is_inside_single = cutter.main.is_some() && run.start < single_end;
        match run.shape.as_deref() {
            Some(shape) if is_whole(run) || !is_inside_single => {
                if !cutter.extend(run, shape, lasts) {
                    if is_inside_single {
                        return None;
                    }
                    cutter.open(run, shape)?;
                }
                cutter.note(run, is_whole(run));
            }
            _ => cutter.take_in(run),
        }
    }
    cutter.parts.pop_if(|last| last.is_needless());
    Some(cutter.parts)
}

struct Cutter<'a> {
    parts: Vec<Part>,
    /// The first part with the whole frame.
    main: Option<usize>,
    unwind: &'a Unwind,
}

impl Part {
    /// Code without an entry is taken for a leaf.
    fn is_needless(&self) -> bool {
        self.steps.is_empty() && self.parent.is_none() && !self.has_handler
    }
}

impl Cutter<'_> {
    /// Adds a run to the last part, whatever its shape.
    fn take_in(&mut self, run: &Run<'_>) {
        if let Some(last) = self.parts.last_mut() {
            last.end = run.end;
            last.is_past_prologue |= run.shape.is_none() && !last.is_needless();
        }
    }

    /// Adds a run to the last part, if that has its shape or can reach it by more steps. `lasts` says whether a shape's
    /// registers stay saved for as long as the frame is whole.
    fn extend(&mut self, run: &Run<'_>, shape: &Shape, lasts: impl Fn(&Shape) -> bool) -> bool {
        let is_main = self.main.is_some_and(|main| main + 1 == self.parts.len());
        let can_be_chained = self.parent_for(run, shape).is_some();
        let Some(last) = self.parts.last_mut().filter(|last| last.is_in_probe == run.is_in_probe) else { return false };
        if last.shape != *shape {
            // Saves are at offsets from the frame's start, so it cannot move after one.
            let is_fixed = last.parent.is_some() || last.steps.iter().any(|(_, step)| matches!(step, Step::Save(..)));
            if last.is_past_prologue || (is_fixed && last.shape.depth != shape.depth) || (is_main && !lasts(shape)) {
                return false;
            }
            if can_be_chained && !is_main && last.parent.is_none() {
                return false;
            }
            let Some(steps) = last.shape.steps_to(shape) else { return false };
            if last.is_needless() && run.start - last.start > u32::from(u8::MAX / 2) {
                last.start = run.start - LONGEST_INSTRUCTION;
            }
            let Ok(offset) = u8::try_from(run.start - last.start) else { return false };
            last.steps.extend(steps.into_iter().map(|step| (offset, step)));
            (last.prologue_size, last.shape) = (offset, shape.clone());
        }
        last.end = run.end;
        true
    }

    fn parent_for(&self, run: &Run<'_>, shape: &Shape) -> Option<usize> {
        self.main.filter(|&main| {
            let main = &self.parts[main].shape;
            !run.is_in_probe && shape.has_size_of(main) && shape.saves_all_of(main)
        })
    }

    fn open(&mut self, run: &Run<'_>, shape: &Shape) -> Option<()> {
        self.parts.pop_if(|last| last.is_needless());
        let parent = self.parent_for(run, shape);
        let steps = parent.map_or(Shape::leaf(), |parent| self.parts[parent].shape.clone()).steps_to(shape)?;
        self.parts.push(Part {
            start: run.start,
            end: run.end,
            parent,
            steps: steps.into_iter().map(|step| (0, step)).collect(),
            prologue_size: 0,
            shape: shape.clone(),
            has_handler: false,
            is_in_probe: run.is_in_probe,
            is_past_prologue: false,
        });
        Some(())
    }

    /// Notes what the run that was just added means for its part.
    fn note(&mut self, run: &Run<'_>, is_whole: bool) {
        let index = self.parts.len() - 1;
        let last = &mut self.parts[index];
        last.has_handler |= self.unwind.handler.is_some() && (is_whole || run.is_handled);
        if is_whole && !last.is_needless() {
            self.main.get_or_insert(index);
        }
        if run.is_handled && !std::mem::replace(&mut last.is_past_prologue, true) && self.unwind.exceptions.is_none() {
            // Microsoft's prologues go on until the cookie that the handler checks is in place.
            last.prologue_size = u8::try_from(run.start - last.start).unwrap_or(last.prologue_size);
        }
    }
}

fn runs<'a>(body: &Body, unwind: &Unwind, code: &Assembled, shapes: &'a [Shape]) -> Vec<Run<'a>> {
    let mut labels = code.labels.clone();
    labels.sort_unstable();
    let size = code.bytes.len() as u32;
    let ends = code.frames.iter().skip(1).map(|&(offset, _)| offset).chain([size]);
    let (mut runs, mut covered) = (Vec::with_capacity(code.frames.len()), 0);
    for (&(start, state), end) in code.frames.iter().zip(ends) {
        let (frame, mut start) = (body.frames[state.frame], start.max(covered));
        let (row, shape) = (&unwind.rows[frame.row as usize], &shapes[frame.row as usize]);
        let is_in_probe = state.stack_shift != 0 && shape.frame.is_none();
        while let Some(after) =
            (row.is_epilogue && !is_in_probe && start < end).then(|| epilogue_end(code, start)).flatten()
        {
            // What comes before the next label is padding.
            covered = labels.get(labels.partition_point(|&label| label < after)).map_or(size, |&label| label);
            runs.push(Run { start, end: covered, shape: None, is_in_probe, is_handled: false });
            start = covered;
        }
        if start < end {
            let shape = if is_in_probe { Cow::Owned(shape.shifted(state.stack_shift)) } else { Cow::Borrowed(shape) };
            let is_handled = frame.call_site.is_some() && !is_in_probe;
            runs.push(Run { start, end, shape: Some(shape), is_in_probe, is_handled });
        }
    }
    runs
}

/// If nothing but `pop`s come before a return or a tail call, an offset inside that last instruction or at its end.
fn epilogue_end(code: &Assembled, mut offset: u32) -> Option<u32> {
    loop {
        offset += match code.bytes[offset as usize..] {
            [0x58..=0x5f, ..] => 1,
            [0x41, 0x58..=0x5f, ..] => 2,
            [0xc2 | 0xc3, ..] | [0xf2 | 0xf3, 0xc3, ..] | [0xff, 0x25, ..] => return Some(offset + 1),
            [0x48..=0x4f, 0xff, operand, ..] if operand >> 3 & 7 == 4 => return Some(offset + 1),
            [0xe9, ..] => {
                let leaves = code.fields.binary_search_by_key(&(offset + 1), |field| field.offset).is_ok();
                return leaves.then_some(offset + 1);
            }
            _ => return None,
        };
    }
}
