/* Reading fault rules from the command line. Each function fails the command on a bad one. */
#pragma once

#include "cli/command.h"
#include "fault/rule.h"

extern const struct vb_option vb_fault_options[];

/* Checks the variables, which may not have come from the options. */
void vb_require_fault_settings(void);

/* Dies if the rule names a node or a rail that there is not. `nodes` is "" outside a cluster. */
void vb_require_rule_places(const struct vb_rule *rule, const char *nodes, unsigned rails);

/* Empties VERBENA_FAULTS, and visits the rules that it had. */
void vb_take_back_rules(void (*visit)(const struct vb_rule *rule));

void vb_require_rule(struct vb_rule *rule, const char *source, const char *text);
void vb_require_rule_file(const char *path, void (*visit)(const struct vb_rule *rule));
uint64_t vb_require_seed(const char *source, const char *text);

/* A seed for a user who gave none: short, as it will be typed again. */
uint64_t vb_fresh_seed(void);

/* Adds a rule to those that programs started from here on are under. */
void vb_pass_on_rule(const struct vb_rule *rule);
