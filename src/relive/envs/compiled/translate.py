"""Compiles an env's rules, with the methods and functions that they call, none of which is decorated."""

import inspect
import random
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from gymnasium import spaces
from numba.core import ir, ir_utils
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.untyped_passes import InlineClosureLikes

from relive.envs.compiled.messages import explain
from relive.envs.compiled.reach import function_of, is_constant, is_namespace
from relive.envs.compiled.self_type import RuleError, SelfType, assign

_UNKNOWN = object()


class Translator:
    """The compiled functions of one env. `digest` sets their symbols apart from those of other versions."""

    def __init__(self, env: Any, self_type: SelfType, digest: str, checks_bounds: bool) -> None:
        self.env = env
        self.self_type = self_type
        self.dict_keys = list(_dict_keys(env.observation_space))
        self._digest = digest
        self._checks_bounds = checks_bounds
        self._dispatchers: dict[FunctionType, Any] = {}
        self._pipeline = type("Pipeline", (_Pipeline,), {"translator": self})

    def compile_rule(self, name: str, *arguments: Any) -> Any:
        """Return Numba's compile result of a method, given the types of its arguments after `self`."""
        function = function_of(inspect.getattr_static(self.env, name))
        assert function is not None
        try:
            dispatcher = self.dispatcher(function)
            signature = (self.self_type, *arguments)
            inspect.signature(function).bind(*signature)
            dispatcher.compile(signature)
        except Exception as error:  # Numba's own errors have no common base.
            raise explain(error, type(self.env).__name__, function) from None
        return dispatcher.overloads[signature]

    def dispatcher(self, function: FunctionType) -> Any:
        if function not in self._dispatchers:
            copy = FunctionType(
                function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
            )
            copy.__kwdefaults__ = function.__kwdefaults__
            copy.__qualname__ = f"{function.__qualname__}_{self._digest}_{len(self._dispatchers)}"
            self._dispatchers[function] = numba.njit(
                pipeline_class=self._pipeline,
                error_model="python",
                boundscheck=self._checks_bounds,
                no_cpython_wrapper=True,
                no_cfunc_wrapper=True,
            )(copy)
        return self._dispatchers[function]


class _Rewriter:
    """Turns what Numba lacks, in the IR of one function, into what it has."""

    def __init__(self, translator: Translator, function_ir: Any) -> None:
        self._translator = translator
        self._ir = function_ir
        self._methods: dict[str, Any] = {}
        """For each variable that holds a method, the variable of its `self`."""
        self._body: list[Any] = []

    def run(self) -> None:
        for rewrite in (self._rewrite_lookup, self._rewrite_use):
            self._ir._definitions = ir_utils.build_definitions(self._ir.blocks)
            for block in self._ir.blocks.values():
                self._scope, self._body = block.scope, []
                for statement in block.body:
                    self._location = statement.loc
                    self._body.append(rewrite(statement))
                block.body = self._body
        self._ir._definitions = ir_utils.build_definitions(self._ir.blocks)

    def _rewrite_lookup(self, statement: Any) -> Any:
        if not isinstance(statement, ir.Assign) or isinstance(statement.value, ir.Var):
            return statement
        node = statement.value
        if _is(node, "getattr") and self._is_self(node.value):
            statement.value = self._member(node, statement.target)
            return statement
        value = self._known(node)
        if _draws_globally(value):
            raise RuleError("Seeds do not reach this generator. Draw from self.np_random.", self._location)
        if function := function_of(value):
            statement.value = self._global(self._translator.dispatcher(function))
        elif is_namespace(value):
            # Numba types any module, and the lookups in this one are replaced.
            stand_in = ModuleType("namespace")
            vars(stand_in)["namespace"] = value
            statement.value = self._global(stand_in)
            self._ir._definitions[statement.target.name] = [self._global(value)]
        elif value is not _UNKNOWN and _is(node, "getattr") and is_namespace(self._known(node.value)):
            statement.value = self._global(value)
        return statement

    def _rewrite_use(self, statement: Any) -> Any:
        if isinstance(statement, ir.SetAttr):
            is_in_place = _is(self._definition(statement.value), "inplace_binop")
            name, flag = (self._variable(ir.Const(each, self._location)) for each in (statement.attr, is_in_place))
            call = self._call(assign, statement.target, name, statement.value, flag)
            return ir.Assign(call, self._scope.redefine("$assigned", self._location), self._location)
        node: Any = getattr(statement, "value", None)
        if _is(node, "call") and node.func.name in self._methods:
            node.args = [self._methods[node.func.name], *node.args]
        elif _is(node, "build_map"):
            # A dict would be allocated at every step, so an observation travels as a tuple in the order of its keys.
            items = {str(getattr(self._definition(key), "value", None)): value for key, value in node.items}
            if set(items) in self._translator.dict_keys:
                statement.value = ir.Expr.build_tuple([items[key] for key in sorted(items)], self._location)
        return statement

    def _member(self, node: Any, target: Any) -> Any:
        """Return what stands for `self.name`."""
        env, name = self._translator.env, node.attr
        if name in self._translator.self_type.kinds:
            return node
        member = inspect.getattr_static(env, name, _UNKNOWN)
        if function := function_of(member):
            dispatcher = self._translator.dispatcher(function)
            if isinstance(member, property):
                return self._call(dispatcher, node.value)
            if not isinstance(member, staticmethod) and name not in vars(env):
                self._methods[target.name] = node.value
            return self._global(dispatcher)
        if is_constant(member):
            return ir.Const(member, self._location)
        if member is _UNKNOWN:
            raise RuleError(f"self.{name} has no value. Give it a first one in __init__.", self._location)
        problem = f"self.{name} is a {type(member).__name__}. Rules can use numbers, tuples of them and NumPy arrays."
        raise RuleError(problem, self._location)

    def _known(self, node: Any) -> Any:
        """Return the value of a global, or of a member of a module or class."""
        if isinstance(node, ir.Var):
            node = self._definition(node)
        if isinstance(node, ir.Global | ir.FreeVar):
            return node.value
        if _is(node, "getattr") and (isinstance(owner := self._known(node.value), ModuleType) or is_namespace(owner)):
            return getattr(owner, node.attr, _UNKNOWN)
        return _UNKNOWN

    def _is_self(self, variable: Any) -> bool:
        definition = self._definition(variable)
        return isinstance(definition, ir.Arg) and definition.name == "self"

    def _definition(self, variable: Any) -> Any:
        return ir_utils.guard(ir_utils.get_definition, self._ir, variable)

    def _global(self, value: Any) -> Any:
        return ir.Global(getattr(value, "__name__", "constant"), value, self._location)

    def _call(self, function: Any, *arguments: Any) -> Any:
        return ir.Expr.call(self._variable(self._global(function)), list(arguments), (), self._location)

    def _variable(self, node: Any) -> Any:
        variable = self._scope.redefine("$rewritten", self._location)
        self._body.append(ir.Assign(node, variable, self._location))
        return variable


@register_pass(mutates_CFG=False, analysis_only=False)
class _RewritePass(FunctionPass):  # type: ignore[misc]
    _name = "relive_rewrite_rules"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        _Rewriter(state.pipeline.translator, state.func_ir).run()
        return True


class _Pipeline(CompilerBase):  # type: ignore[misc]
    translator: Translator

    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_RewritePass, InlineClosureLikes)
        passes.finalize()
        return [passes]


def _is(node: Any, operation: str) -> bool:
    return isinstance(node, ir.Expr) and node.op == operation


def _draws_globally(value: Any) -> bool:
    owner = getattr(value, "__self__", None)
    return value is np.random.default_rng or isinstance(owner, np.random.RandomState | random.Random)


def _dict_keys(space: spaces.Space[Any]) -> Iterator[set[str]]:
    if isinstance(space, spaces.Dict):
        yield set(space.keys())
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _dict_keys(part)
