"""Owners for devices, results and faults; ids that are never used twice; and what deleting and pruning need."""

from typing import Literal

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_NEVER_REUSE_IDS = {"sqlite_autoincrement": True}


def upgrade() -> None:
    _jobs()
    _devices()
    _results()
    _faults()
    op.create_index("ix_attempts_token_id", "attempts", ["token_id"])
    op.add_column("runners", sa.Column("machine", sa.Text(), nullable=True))
    op.add_column("runners", sa.Column("protocol", sa.Integer(), nullable=False, server_default="1"))
    op.create_table(
        "submissions",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("request", sa.Text(), nullable=False),
        sa.Column("made_id", sa.Integer(), nullable=True),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_submissions"),
    )


def _jobs() -> None:
    """A sweep's counts move to its jobs, so that one of them can be deleted."""
    connection = op.get_bind()
    recreate: Literal["always", "auto"] = "always" if connection.dialect.name == "sqlite" else "auto"
    with op.batch_alter_table("jobs", recreate=recreate, table_kwargs=_NEVER_REUSE_IDS) as table:
        table.add_column(sa.Column("calls", sa.BigInteger(), nullable=False, server_default="1"))
        table.add_column(sa.Column("layers", sa.JSON(), nullable=True))
        table.add_column(sa.Column("reinstates", sa.Boolean(), nullable=False, server_default=sa.false()))
        table.add_column(sa.Column("pruned_at", sa.DateTime(), nullable=True))
    op.create_index("ix_jobs_upload_id", "jobs", ["upload_id"])
    sweeps = sa.table("sweeps", sa.column("id"), sa.column("counts", sa.JSON()))
    own = sa.text("SELECT id FROM jobs WHERE sweep_id = :sweep ORDER BY id")
    for sweep_id, counts in connection.execute(sa.select(sweeps)).all():
        job_ids = connection.scalars(own, {"sweep": sweep_id}).all() if counts else []
        if rows := [{"job": job, "calls": calls} for job, calls in zip(job_ids, counts or [], strict=True)]:
            connection.execute(sa.text("UPDATE jobs SET calls = :calls WHERE id = :job"), rows)
    with op.batch_alter_table("sweeps", recreate=recreate, table_kwargs=_NEVER_REUSE_IDS) as table:
        table.drop_column("counts")


def _devices() -> None:
    """A device goes to the token that last ran a job on it."""
    with op.batch_alter_table("devices") as table:
        table.add_column(sa.Column("token_id", sa.Integer(), nullable=True))
        table.add_column(sa.Column("retired_at", sa.DateTime(), nullable=True))
        table.create_foreign_key("fk_devices_token_id", "tokens", ["token_id"], ["id"])
        table.drop_constraint("uq_devices_name", type_="unique")
    active = sa.text("retired_at IS NULL")
    op.create_index("ix_devices_name", "devices", ["name"], unique=True, sqlite_where=active, postgresql_where=active)
    op.execute(
        """UPDATE devices SET token_id = (
            SELECT token_id FROM attempts WHERE device_id = devices.id AND token_id IS NOT NULL
            ORDER BY started_at DESC LIMIT 1)"""
    )


def _results() -> None:
    with op.batch_alter_table("results") as table:
        table.add_column(sa.Column("objective", sa.Text(), nullable=False, server_default="time"))
        table.add_column(sa.Column("token_id", sa.Integer(), nullable=True))
        table.add_column(sa.Column("beaten", sa.JSON(), nullable=True))
        table.create_foreign_key("fk_results_token_id", "tokens", ["token_id"], ["id"])
    op.create_index("ix_results_trial_id", "results", ["trial_id"])
    op.execute(
        """UPDATE results SET token_id = (
            SELECT attempts.token_id FROM trials
            JOIN attempts ON attempts.job_id = trials.job_id AND attempts.number = trials.attempt
            WHERE trials.id = results.trial_id)"""
    )


def _faults() -> None:
    """Only the first job that saw a fault was kept. Now each attempt is, so that one can be withdrawn."""
    op.execute(
        """CREATE TABLE witnesses AS
        SELECT faults.problem_key, faults.device_model, faults.candidate, trials.job_id, trials.attempt,
            attempts.token_id, min(trials.status) AS status, attempts.started_at AS found_at
        FROM faults
        JOIN jobs ON jobs.problem_key = faults.problem_key
        JOIN trials ON trials.job_id = jobs.id AND trials.candidate = faults.candidate
        JOIN attempts ON attempts.job_id = trials.job_id AND attempts.number = trials.attempt
        JOIN environments ON environments.id = attempts.environment_id
        WHERE environments.device_model = faults.device_model
            AND (trials.status IN ('wrong', 'crashed') OR (jobs.id = faults.job_id AND trials.status = faults.status))
        GROUP BY faults.problem_key, faults.device_model, faults.candidate, trials.job_id, trials.attempt,
            attempts.token_id, attempts.started_at"""
    )
    op.drop_table("faults")
    op.create_table(
        "faults",
        sa.Column("problem_key", sa.Text(), nullable=False),
        sa.Column("device_model", sa.Text(), nullable=False),
        sa.Column("candidate", sa.Text(), nullable=False),
        sa.Column("job_id", sa.Integer(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("token_id", sa.Integer(), nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("found_at", sa.DateTime(), nullable=False),
        sa.Column("lifted_by", sa.Integer(), nullable=True),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], name="fk_faults_token_id"),
        sa.PrimaryKeyConstraint("problem_key", "device_model", "candidate", "job_id", "attempt", name="pk_faults"),
    )
    op.create_index("ix_faults_candidate_device_model", "faults", ["candidate", "device_model"])
    op.create_index("ix_faults_job_id", "faults", ["job_id"])
    op.execute("INSERT INTO faults SELECT *, NULL FROM witnesses")
    op.drop_table("witnesses")
