/* The steps of `verbena run`, for the commands that start programs in the same way. */
#pragma once

#include "cli/check_options.h"
#include "cli/check_summary.h"
#include "cli/fault_options.h"
#include "cli/hostile_options.h"
#include "cli/junit.h"
#include "cli/real.h"
#include "cli/recording.h"
#include "cli/setting_options.h"

#define VB_RUN_OPTIONS                                                               \
	vb_setting_options, vb_check_options, vb_baseline_options, vb_junit_options, \
		vb_fault_options, vb_hostile_options, vb_recording_options, vb_real_options

/* Checks the settings, sets the variables and gives the supervisor its hooks. */
void vb_run_prepare(struct vb_settings *settings);

/* Becomes the program, or fails the command. */
_Noreturn void vb_run_exec(char **operands);
