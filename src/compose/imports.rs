//! Lifts `import` blocks, which only a root may hold. Their expressions stay in the member and come out as an output.

use super::expression::Rewriter;
use crate::{
    estate::In,
    hcl::{Access, Block, Generated, parenthesised},
};

pub fn lift(block: In<Block>, number: usize, rewriter: &Rewriter, inside: &mut Generated, root: &mut Generated) {
    let Some((to, target)) = block.attribute("to").and_then(|to| Some((to, to.value().as_reference()?))) else {
        return;
    };
    let code = |expr| parenthesised(&rewriter.text(&block.file.text, expr));
    let (mut address, mut fields, mut arguments) = (target.root.to_owned(), String::new(), String::new());
    for (index, step) in target.steps.iter().enumerate() {
        address += &match &step.access {
            Access::Attribute(name) => format!(".{name}"),
            Access::Index(key) if key.is_constant() => format!("[{}]", to.file.slice(&key.span)),
            Access::Index(key) => {
                fields += &format!("key{index} = {}, ", code(key));
                format!("[each.value.key{index}]")
            }
            Access::Splat => "[*]".into(),
        };
    }
    // In a module, the target's own `provider` argument decides.
    for argument in
        block.attributes().filter(|given| !matches!(given.item.name.as_str(), "to" | "for_each" | "provider"))
    {
        let name = &argument.item.name;
        fields += &format!("{name} = {}, ", code(argument.value()));
        arguments += &format!("{name} = each.value.{name}\n");
    }
    let each = match block.attribute("for_each") {
        Some(all) => format!("[for key, value in {} : {{ key = key, value = value }}]", code(all.value())),
        None => "[null]".into(),
    };
    let (module, output) = (rewriter.module, format!("tfcompose_import_{number}"));
    let origin = Some(block.origin());
    inside.line(format!("output \"{output}\" {{\nvalue = [for each in {each} : {{ {fields}}}]\n}}"), origin.as_ref());
    root.line(
        format!("import {{\nfor_each = module.{module}.{output}\nto = module.{module}.{address}\n{arguments}}}"),
        origin.as_ref(),
    );
}
