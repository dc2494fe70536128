"""Best subset selection by branch and bound."""
