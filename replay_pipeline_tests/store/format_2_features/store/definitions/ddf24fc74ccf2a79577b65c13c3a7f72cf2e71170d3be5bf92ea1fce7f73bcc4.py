from replay_pipeline import model


@model
def notes(stock):
    return stock[["note"]]
