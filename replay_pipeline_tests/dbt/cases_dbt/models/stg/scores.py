def model(dbt, session):
    return dbt.ref("stg").select("1 / nothing")
