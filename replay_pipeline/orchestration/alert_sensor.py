"""Notice overdue partitions when no run happens, and send the alerts that could not be sent before."""

import dagster as dg

from replay_pipeline import clock
from replay_pipeline.api import commands
from replay_pipeline.orchestration import names
from replay_pipeline.orchestration.op_environment import OpEnvironment
from replay_pipeline.orchestration.store_id import require_same_store


def alert_sensor(env: OpEnvironment) -> dg.SensorDefinition:
    @dg.sensor(
        name=names.prefixed(env.config, "alert_sensor"),
        description="Sends an alert about overdue partitions, and retries alerts that failed. It launches no run.",
        minimum_interval_seconds=300,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        project, problems = env.load(), list[str]()
        project.warn = problems.append
        require_same_store(context.instance, project)
        commands.check_alerts(project, clock.now())
        for problem in problems:
            context.log.warning(problem)
        return dg.SkipReason("\n".join(problems) or "No alert is waiting to be sent.")

    return watch
