//! Turning variables into registers that are written once.
//!
//! A block that reads a variable before it sets it gets a parameter. Once all edges are known, each predecessor passes
//! its own value, which may give it a parameter in turn. Parameters that only ever get one value are then removed.

use regraft_ir::Width;
use rustc_hash::FxHashMap;

use crate::codegen::code::{Class, Code, VirtualRegister};
use crate::codegen::select::{Selector, Value};

#[derive(Default)]
pub struct Variables {
    count: usize,
    /// The latest value of each variable in each block.
    values: FxHashMap<(usize, usize), VirtualRegister>,
    /// For a block on an edge, the block that branches to it.
    pub branches: FxHashMap<usize, usize>,
    /// The block and the variable of each parameter, in the order in which they were added.
    parameters: Vec<(usize, usize)>,
}

impl Variables {
    pub fn add(&mut self) -> usize {
        self.count += 1;
        self.count - 1
    }

    pub fn set(&mut self, selector: &mut Selector, variable: usize, value: Value) {
        self.values.insert((selector.block, variable), selector.general(Width::W64, value));
    }

    pub fn get(&mut self, selector: &mut Selector, mut block: usize, variable: usize) -> VirtualRegister {
        loop {
            if let Some(&value) = self.values.get(&(block, variable)) {
                return value;
            }
            let Some(&before) = self.branches.get(&block) else { break };
            block = before;
        }
        assert!(block != 0, "a variable is read on a path that does not set it");
        let parameter = selector.add_parameter(block, Class::Int);
        self.values.insert((block, variable), parameter);
        self.parameters.push((block, variable));
        parameter
    }

    /// The layout must have only the blocks that can be reached.
    pub fn connect(mut self, selector: &mut Selector) {
        let predecessors = selector.code.predecessors();
        let mut done = 0;
        while let Some(&(block, variable)) = self.parameters.get(done) {
            for &before in &predecessors[block] {
                let argument = self.get(selector, before, variable);
                selector.code.blocks[before].arguments.push(argument);
            }
            done += 1;
        }
        remove_needless_parameters(&mut selector.code, &predecessors);
    }
}

fn remove_needless_parameters(code: &mut Code, predecessors: &[Vec<usize>]) {
    let mut aliases = vec![None; code.registers];
    let resolve = |aliases: &[Option<VirtualRegister>], register: VirtualRegister| {
        std::iter::successors(Some(register), |it| aliases[it.vreg()]).last().unwrap_or(register)
    };
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for &block in &code.layout {
            for place in (0..code.blocks[block].parameters.len()).rev() {
                let parameter = code.blocks[block].parameters[place];
                let passed = predecessors[block].iter().map(|&it| resolve(&aliases, code.blocks[it].arguments[place]));
                let mut others = passed.filter(|&argument| argument != parameter);
                let Some(only) = others.next().filter(|&first| others.all(|other| other == first)) else { continue };
                (aliases[parameter.vreg()], has_changed) = (Some(only), true);
                code.blocks[block].parameters.remove(place);
                predecessors[block].iter().for_each(|&it| _ = code.blocks[it].arguments.remove(place));
            }
        }
    }
    for block in &mut code.blocks {
        block.arguments.iter_mut().for_each(|argument| *argument = resolve(&aliases, *argument));
        for it in block.instructions.iter_mut().flat_map(|instruction| &mut instruction.operands) {
            *it = regalloc2::Operand::new(resolve(&aliases, it.vreg()), it.constraint(), it.kind(), it.pos());
        }
    }
}
