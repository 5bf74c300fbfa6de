"""An iteration domain that knows that two uses of a size from data are equal."""

from compiler.ir.affine import Affine, build_range_conditions
from compiler.ir.integer_sets import Domain


class DataSizeDomain(Domain):
    """A domain of the front end, where the opaque integers of a condition cannot change."""

    def implies(self, condition: Affine) -> bool:
        if not condition.opaques:
            return super().implies(condition)
        premises = [
            premise
            for premise in self.conditions
            if not set(premise.opaques).isdisjoint(condition.opaques)
        ]
        if not premises:
            return super().implies(condition)
        variables = {
            opaque: Affine.from_value(f"#opaque{number}")
            for number, opaque in enumerate(condition.opaques)
        }
        bounds = (
            bound
            for opaque, variable in variables.items()
            for bound in build_range_conditions(
                variable, opaque.lower_bound, opaque.upper_bound + 1
            )
        )
        goal, *conditions = (
            test.map_opaques(lambda opaque: variables.get(opaque, Affine.from_value(opaque)))
            for test in (condition, *self.conditions)
        )
        names = (name for variable in variables.values() for name in variable.variables)
        return Domain((*self.variables, *names), (*conditions, *bounds)).implies(goal)
