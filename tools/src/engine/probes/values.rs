//! Finding a probe's values at its place.

use regraft_ir::edit::exits;
use regraft_ir::{
    Component, Edge, EdgeKind, Flow, InstructionId, Memory, Operand, Operation, Procedure, Register, RegisterSet,
    Target, Value,
};

use super::Place;

/// Where a probe's value comes from, apart from the type that it is passed as.
#[derive(Clone)]
pub enum Source {
    Constant(u64),
    Text(String),
    Address(Target),
    Register(Register),
    Argument(usize),
    FloatArgument(usize),
    ReturnValue,
    FloatReturnValue,
    ReturnAddress,
    StackPointer,
    BranchTarget,
    BranchTaken,
    Site,
    /// A value that is right only just before this instruction.
    Before(InstructionId, Value),
    /// The address of the value, which the probe may change.
    Variable(Box<Self>),
}

const FLOAT_REGISTERS: usize = 8;

/// Why a value is not there.
type Lack = &'static str;

pub struct Context<'a> {
    component: &'a Component,
    procedure: &'a Procedure,
    place: Place,
    /// The instruction that runs just after the probe.
    following: Option<InstructionId>,
}

impl<'a> Context<'a> {
    pub fn new(component: &'a Component, procedure: &'a Procedure, place: Place) -> Self {
        let following = match place {
            Place::Before(id, _) => Some(id),
            Place::End(block) => procedure.body().terminator(block),
            _ => None,
        };
        Self { component, procedure, place, following }
    }

    fn flow(&self) -> Flow {
        self.following.map_or(Flow::Next, |id| self.procedure.body().instruction(id).flow)
    }

    fn leaves(&self) -> bool {
        match self.place {
            Place::Edge(_, edge) => edge.to.block().is_none(),
            _ => matches!(self.flow(), Flow::Jump | Flow::IndirectJump),
        }
    }

    pub fn value(&self, source: &Source) -> Result<Value, Lack> {
        let convention = self.component.convention();
        let stack = convention.stack_pointer;
        Ok(match *source {
            Source::Register(register) if (RegisterSet::GENERAL | RegisterSet::VECTORS).contains(register) => {
                let is_low = register.number() < self.component.architecture.idioms().baseline_registers;
                is_low.then_some(Value::Register(register)).ok_or("the register is not one of the first sixteen")?
            }
            Source::Register(_) => return Err("only general and vector registers can be passed"),
            Source::StackPointer => Value::Register(stack),
            Source::Argument(number) => self.argument(number)?,

            Source::FloatArgument(number)
                if self.has_slot_for_each_argument() && number >= convention.arguments.len() =>
            {
                self.argument(number)?
            }
            Source::FloatArgument(number) if number < FLOAT_REGISTERS => {
                self.argument(0).map(|_| Value::Register(Register::vector(number as u8)))?
            }
            Source::FloatArgument(_) => return Err("only the floats that are passed in registers can be found"),
            Source::ReturnValue => self.result(convention.results[0])?,
            Source::FloatReturnValue => self.result(Register::vector(0))?,
            Source::ReturnAddress => self.return_address()?,
            Source::BranchTarget => self.branch_target()?,
            Source::BranchTaken => match (self.flow(), self.following.map(|id| self.procedure.operation(id))) {
                (_, Some(Operation::Branch(test))) => Value::Holds(test),
                (Flow::Branch, _) => return Err("this branch's condition cannot be told"),
                (Flow::Next | Flow::SystemCall | Flow::Trap, _) => return Err("no branch comes next"),
                _ => Value::Constant(1),
            },
            Source::Before(id, value) if self.following == Some(id) => value,
            Source::Before(..) => return Err("an access's address and width are known just before its instruction"),
            Source::Variable(ref inner) => match self.value(inner)? {
                Value::Register(register) if (RegisterSet::GENERAL - stack).contains(register) => {
                    Value::Variable(register)
                }
                Value::Load(memory, target) => Value::Address(memory, target),
                _ => return Err("a probe cannot change that register"),
            },
            Source::Constant(value) => Value::Constant(value as i64),
            Source::Address(target) => Value::address_of(target),
            Source::Text(_) | Source::Site => unreachable!("it has been turned into an address or a constant"),
        })
    }

    /// Whether the stack has room for the arguments in registers too, and floats are numbered with the integers.
    fn has_slot_for_each_argument(&self) -> bool {
        self.component.convention().home_area != 0
    }

    fn argument(&self, number: usize) -> Result<Value, Lack> {
        let convention = self.component.convention();
        let return_address = match self.flow() {
            Flow::Call | Flow::IndirectCall => 0,
            Flow::SystemCall => {
                let register =
                    self.component.system_calls().arguments.get(number).ok_or("a system call has six arguments")?;
                return Ok(Value::Register(*register));
            }
            _ if self.place == Place::Entry || self.leaves() => usize::from(convention.link.is_none()),
            _ => return Err("arguments are known at an entry, and before a call"),
        };

        let without_room = if self.has_slot_for_each_argument() { 0 } else { convention.arguments.len() };
        Ok(match convention.arguments.get(number) {
            Some(&register) => Value::Register(register),
            None if number > usize::from(u8::MAX) => return Err("no procedure has that many arguments"),
            None => {
                let slot = return_address + number - without_room;
                Value::Load(Memory::at(convention.stack_pointer, 8 * slot as i64), None)
            }
        })
    }

    fn result(&self, register: Register) -> Result<Value, Lack> {
        let follows_call = matches!(self.place, Place::Edge(from, edge) if edge.kind == EdgeKind::Next
            && matches!(self.procedure.body().flow(from), Flow::Call | Flow::IndirectCall | Flow::SystemCall));
        let returns_by_thunk = matches!(self.place, Place::Edge(_, Edge { to: Target::Procedure(thunk, 0), .. })
            if exits::retpoline(self.component, thunk) == Some(Flow::Return));
        match self.flow() {
            _ if follows_call || returns_by_thunk => Ok(Value::Register(register)),
            Flow::Return => Ok(Value::Register(register)),
            _ if self.leaves() => {
                Err("it has a tail call, where there is no result yet; use At::Return, or a replacement")
            }
            _ => Err("a result is known at a return, and after a call"),
        }
    }

    fn return_address(&self) -> Result<Value, Lack> {
        if !(self.place == Place::Entry || self.flow() == Flow::Return || self.leaves()) {
            return Err("the return address is known at an entry and at an exit");
        }
        let convention = self.component.convention();
        Ok(convention.link.map_or(Value::Load(Memory::at(convention.stack_pointer, 0), None), Value::Register))
    }

    fn branch_target(&self) -> Result<Value, Lack> {
        let (body, id) = (self.procedure.body(), self.following.ok_or("no branch comes next")?);
        let target = body.target(id).filter(|target| !matches!(target, Target::Table(_)));
        match (self.flow(), self.procedure.operation(id), target) {
            (Flow::Return, ..) => self.return_address(),
            (Flow::Jump | Flow::Branch | Flow::Call, _, Some(to)) => {
                let address = to.block().map_or(self.component.original_address(to), |to| body.blocks[to].address());
                let original = address.and_then(|address| self.component.original_target(address));
                let target = original.or(target.filter(|to| to.block().is_none()));
                target.map(Value::address_of).ok_or("its target was added")
            }
            (_, Operation::IndirectJump(to) | Operation::IndirectCall(to), _) => match to {
                Operand::Register(register) => Ok(Value::Register(register)),
                Operand::Memory(memory) => Ok(Value::Load(memory, target)),
                _ => Err("this branch's target cannot be told"),
            },
            (Flow::IndirectJump | Flow::IndirectCall, ..) => Err("this branch's target cannot be told"),
            _ => Err("no branch comes next"),
        }
    }
}
