/* A subcommand is a table of options and a function; parsing and help both follow the table. */
#pragma once

struct vb_option {
	const char *name; /* With its dashes. NULL ends a table. */
	/* What help calls the value. NULL if it takes none, and "[=NAME]" if that is optional. */
	const char *value;
	const char *help;
	const char *variable; /* The environment variable that carries it, if it is a setting. */
	/* Called for each occurrence, in order. Fails the command on a bad value. */
	void (*apply)(const struct vb_option *option, const char *value);
};

struct vb_command {
	const char *name;
	const char *operands; /* For the usage line. NULL if the command takes none. */
	const char *summary;
	const struct vb_option *const *option_tables; /* Ends with NULL. */
	/* Runs once the options are applied. `operands` ends with NULL. */
	void (*run)(char **operands);
};

extern const struct vb_command vb_run_command;
extern const struct vb_command vb_env_command;
extern const struct vb_command vb_status_command;
extern const struct vb_command vb_doctor_command;
extern const struct vb_command vb_fault_command;
extern const struct vb_command vb_sweep_command;
extern const struct vb_command vb_cluster_command;
extern const struct vb_command vb_on_command;
extern const struct vb_command vb_profile_command;

/* Applies the leading options of `arguments` and returns the rest. Handles --help itself. */
char **vb_command_parse(const struct vb_command *command, char **arguments);
