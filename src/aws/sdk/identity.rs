//! Asks STS whose credentials these are. It needs no permission.

use aws_sdk_sts::{Client, error::SdkError};

use crate::{
    api::ids::AccountId,
    aws::Reply,
    rules::failure::{Class, Failure},
};

pub async fn account(sts: &Client) -> Reply<AccountId> {
    let account = match sts.get_caller_identity().send().await {
        Ok(identity) => identity.account,
        // This SDK wants the result to be the reply's first element. Others do not, so endpoints that stand in for
        // STS may order it otherwise.
        Err(SdkError::ServiceError(error)) if error.raw().status().is_success() => {
            let body = String::from_utf8_lossy(error.raw().body().bytes().unwrap_or_default());
            body.split_once("<Account>").and_then(|(_, rest)| Some(rest.split_once("</Account>")?.0.to_owned()))
        }
        Err(error) => return Err(error.into()),
    };
    account.map(AccountId::new).ok_or_else(|| Failure::new(Class::Unknown, "NoAccount", "STS named no account"))
}
