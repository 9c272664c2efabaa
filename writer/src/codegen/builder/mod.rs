//! Writing a procedure for any instruction set, in Rust that reads like the procedure itself.
//!
//! ```text
//! let code = Builder::new(Convention::system_v(architecture), 1);
//! let end = code.variable(code.parameter(0));
//! code.repeat_while(|| end.at(0).load_low(Width::W8).differs_from(0), || end.advance(1));
//! code.return_value(end - code.parameter(0));
//! ```
//!
//! Each step is emitted where it is written. Only general registers are used, so vector state is never disturbed.

mod variables;
mod words;

use std::cell::{Cell, RefCell, RefMut};

use regraft_ir::{Architecture, Body, Component, Contents, DataId, Id, Procedure, ProcedureId, Target, Width};

use super::code::{Area, Code};
use super::isa::{self, Isa, Native};
use super::select::{Destination, Filled, Location, Selector, Start, Value};
use super::{Convention, add_data, frame};
use variables::Variables;
pub use words::{Input, Place, Predicate, Variable, Word};

pub struct Builder {
    selector: RefCell<Selector>,
    variables: RefCell<Variables>,
    parameters: Vec<Value>,
    /// The data that will hold its constants, if it is for a component.
    constants_id: Option<DataId>,
    constants: RefCell<Vec<u8>>,
    /// How many bytes of buffers are in use here.
    buffers: Cell<i64>,
}

/// A point in the code that can be jumped to.
#[derive(Clone, Copy)]
pub struct Label(usize);

impl Builder {
    pub fn new(convention: Convention, parameters: usize) -> Self {
        let mut selector = Selector::new(convention);
        selector.code.layout.push(0);
        let parameters = selector.enter((0..parameters).map(|index| convention.argument(index)));
        Self {
            selector: selector.into(),
            variables: RefCell::default(),
            parameters: parameters.into_iter().map(|(_, value)| value).collect(),
            constants_id: None,
            constants: RefCell::default(),
            buffers: Cell::new(0),
        }
    }

    /// One that can have [constants](Self::constant). The component must get no data before [`Self::add_to`].
    pub fn for_component(component: &Component, convention: Convention, parameters: usize) -> Self {
        Self { constants_id: Some(DataId::new(component.data.len())), ..Self::new(convention, parameters) }
    }

    /// Code that runs off the end returns.
    pub(super) fn into_code(self) -> Code {
        self.selector().leave(&Filled::new());
        let mut selector = self.selector.into_inner();
        let (mut is_reached, mut pending) = (vec![false; selector.code.blocks.len()], vec![0]);
        while let Some(block) = pending.pop() {
            if !std::mem::replace(&mut is_reached[block], true) {
                assert!(!selector.code.blocks[block].instructions.is_empty(), "a label is used but never bound");
                pending.extend(&selector.code.blocks[block].successors);
            }
        }
        selector.code.layout.retain(|&block| is_reached[block]);
        self.variables.into_inner().connect(&mut selector);
        selector.code
    }

    /// # Panics
    /// If a word is used where it may not have been computed.
    pub fn finish(self) -> Body {
        self.into_code().into_body().unwrap_or_else(|error| panic!("generated code is faulty: {error}"))
    }

    pub fn add_to(self, component: &mut Component, name: &str) -> ProcedureId {
        let constants = self.constants.take();
        if !constants.is_empty() {
            let data = add_data(component, &format!("{name}.constants"), Contents::Constant(constants), 8);
            assert_eq!(Some(data), self.constants_id, "data was added while it was built");
        }
        component.procedures.push(Procedure::added(name, self.finish()))
    }

    fn selector(&self) -> RefMut<'_, Selector> {
        self.selector.borrow_mut()
    }

    fn compute(&self, select: impl FnOnce(&mut Selector) -> Value) -> Word<'_> {
        Word { builder: self, value: select(&mut self.selector()) }
    }

    pub fn architecture(&self) -> Architecture {
        self.selector().code.convention.architecture
    }

    fn isa(&self) -> &'static Isa {
        isa::of(self.architecture())
    }

    /// Lets the procedure be called through a pointer.
    pub fn mark_as_branch_target(&self) {
        self.selector().code.is_branch_target = true;
    }
}

/// Values and places.
impl Builder {
    pub fn parameter(&self, index: usize) -> Word<'_> {
        Word { builder: self, value: self.parameters[index] }
    }

    pub fn word(&self, input: impl Input) -> Word<'_> {
        Word { builder: self, value: input.value() }
    }

    pub fn variable(&self, initial: impl Input) -> Variable<'_> {
        let variable = Variable { builder: self, index: self.variables.borrow_mut().add() };
        variable.set(initial);
        variable
    }

    /// Both are computed, and no branch is made.
    pub fn choose(&self, predicate: Predicate, then: impl Input, otherwise: impl Input) -> Word<'_> {
        let (then, otherwise) = (then.value(), otherwise.value());
        self.compute(|selector| selector.choose(predicate.0, Width::W64, then, otherwise))
    }

    pub fn place(&self, target: Target) -> Place<'_> {
        Place { builder: self, location: Location::at(Start::Target(target), 0) }
    }

    /// Read-only bytes, aligned for a word.
    pub fn constant(&self, bytes: &[u8]) -> Place<'_> {
        let mut constants = self.constants.borrow_mut();
        let start = constants.len().next_multiple_of(8);
        constants.resize(start, 0);
        constants.extend(bytes);
        self.place(Target::Data(self.constants_id.expect("it is for a component"), start as i32))
    }

    /// A C string.
    pub fn string(&self, text: impl AsRef<[u8]>) -> Place<'_> {
        self.constant(&[text.as_ref(), &[0]].concat())
    }

    /// Lends `inner` some bytes of the stack.
    pub fn with_buffer<'b, T>(&'b self, size: i64, inner: impl FnOnce(Place<'b>) -> T) -> T {
        let start = self.buffers.replace(self.buffers.get() + ((size + 7) & !7));
        let most = self.selector().code.frame.buffers.max(self.buffers.get());
        self.selector().code.frame.buffers = most;
        let result = inner(Place { builder: self, location: Location::at(Start::Area(Area::Buffers), start) });
        self.buffers.set(start);
        result
    }

    /// The stack pointer, as it was when the procedure began.
    pub fn stack_at_entry(&self) -> Word<'_> {
        let location = Location::at(Start::Area(Area::Incoming), frame::stack_at_entry(self.architecture()));
        Place { builder: self, location }.address()
    }

    /// A value that no two running threads share. The thread pointer must have been set.
    pub fn thread(&self) -> Word<'_> {
        self.compute(Selector::thread)
    }

    /// The same value, or 0 if the thread pointer has not been set.
    pub fn thread_pointer(&self) -> Word<'_> {
        self.native(&self.isa().thread_pointer, &[])[0]
    }

    /// The processor's clock, which all cores share.
    pub fn ticks(&self) -> Word<'_> {
        match self.native(&self.isa().ticks, &[])[..] {
            [low, high] => low | high << 32,
            ref whole => whole[0],
        }
    }

    /// The ticks in a second, if the processor tells.
    pub fn tick_frequency(&self) -> Option<Word<'_>> {
        self.isa().tick_frequency.as_ref().map(|native| self.native(native, &[])[0])
    }

    /// Gives its outputs.
    pub fn native(&self, native: &'static Native, inputs: &[&dyn Input]) -> Vec<Word<'_>> {
        let inputs = values(inputs);
        self.selector().native(native, &inputs).into_iter().map(|value| Word { builder: self, value }).collect()
    }
}

/// Control flow.
impl Builder {
    pub fn label(&self) -> Label {
        Label(self.selector().code.add_block())
    }

    pub fn labels<const N: usize>(&self) -> [Label; N] {
        std::array::from_fn(|_| self.label())
    }

    /// Continues at a label, which the code so far runs on into.
    pub fn bind(&self, label: Label) {
        self.selector().jump(label.0, Vec::new());
        self.selector().continue_in(label.0);
    }

    /// What follows cannot be reached until a label is bound.
    fn end_block(&self, end: impl FnOnce(&mut Selector)) {
        end(&mut self.selector());
        let next = self.label();
        self.selector().continue_in(next.0);
    }

    pub fn jump(&self, to: Label) {
        self.end_block(|selector| selector.jump(to.0, Vec::new()));
    }

    pub fn jump_if(&self, predicate: Predicate, to: Label) {
        let block = self.selector().block;
        let [taken, onward] = self.selector().branch(predicate.0, true);
        self.variables.borrow_mut().branches.extend([(taken, block), (onward, block)]);
        self.selector().continue_in(taken);
        self.selector().jump(to.0, Vec::new());
        self.selector().continue_in(onward);
    }

    /// Gives `inner` a label for its own end.
    pub fn block(&self, inner: impl FnOnce(Label)) {
        let end = self.label();
        inner(end);
        self.bind(end);
    }

    pub fn when(&self, predicate: Predicate, then: impl FnOnce()) {
        self.block(|end| {
            self.jump_if(!predicate, end);
            then();
        });
    }

    pub fn either(&self, predicate: Predicate, then: impl FnOnce(), otherwise: impl FnOnce()) {
        self.block(|end| {
            self.when(predicate, || {
                then();
                self.jump(end);
            });
            otherwise();
        });
    }

    /// A loop. `body` gets a label for going round again, and one for leaving.
    pub fn repeat(&self, body: impl FnOnce(Label, Label)) {
        let [again, done] = self.labels();
        self.bind(again);
        body(again, done);
        self.jump(again);
        self.bind(done);
    }

    pub fn repeat_while(&self, predicate: impl FnOnce() -> Predicate, body: impl FnOnce()) {
        self.repeat(|_, done| {
            self.jump_if(!predicate(), done);
            body();
        });
    }

    pub fn trap(&self) {
        self.end_block(Selector::trap);
    }

    pub fn return_nothing(&self) {
        self.end_block(|selector| selector.leave(&Filled::new()));
    }

    pub fn return_value(&self, result: impl Input) {
        let result = result.value();
        self.end_block(|selector| selector.leave(&vec![(selector.code.convention.result(), result)]));
    }
}

/// Calls.
impl Builder {
    /// Calls a procedure that has no result.
    pub fn call(&self, convention: Convention, callee: ProcedureId, arguments: &[&dyn Input]) {
        let (callee, arguments) = (Destination::Direct(Target::Procedure(callee, 0)), fill(convention, arguments));
        self.selector().call(convention, callee, &arguments, std::iter::empty());
    }

    /// Calls a function of the operating system, such as one of the vDSO or of `kernel32.dll`.
    pub fn call_system(&self, convention: Convention, function: Word<'_>, arguments: &[&dyn Input]) -> Word<'_> {
        let (callee, arguments) = (Destination::System(function.value), fill(convention, arguments));
        self.compute(|selector| selector.call(convention, callee, &arguments, [convention.result()].into_iter())[0].1)
    }

    /// A system call of Linux. A `wrapper` takes the instruction's place, and changes no more than it would.
    pub fn system_call(&self, number: i64, arguments: &[&dyn Input], wrapper: Option<Target>) -> Word<'_> {
        let arguments = values(arguments);
        self.compute(|selector| selector.system_call(number, &arguments, wrapper))
    }

    /// Leaves by a jump. What the procedure's convention keeps is then as it was at the entry.
    pub fn tail_call(&self, to: Target) {
        let is_stored = matches!(to, Target::ImportSlot(_));
        let to = if is_stored { Destination::Stored(to) } else { Destination::Direct(to) };
        self.end_block(|selector| selector.tail_call(to, &Filled::new()));
    }

    /// The same, to a computed address. That takes [`Isa::call_destination`].
    pub fn tail_call_through(&self, address: Word<'_>) {
        self.end_block(|selector| selector.tail_call(Destination::Computed(address.value), &Filled::new()));
    }
}

fn values(inputs: &[&dyn Input]) -> Vec<Value> {
    inputs.iter().map(|input| input.value()).collect()
}

fn fill(convention: Convention, arguments: &[&dyn Input]) -> Filled {
    values(arguments).into_iter().enumerate().map(|(index, value)| (convention.argument(index), value)).collect()
}
